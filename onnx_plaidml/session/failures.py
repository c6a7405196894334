"""onnxruntime's exception classes. What a session raises is one of these, and one of ours."""

from onnx_plaidml import errors


class NoSuchFile(errors.ModelError):
    """The model's file does not exist."""


class InvalidProtobuf(errors.ModelError):
    """The file or the bytes hold no model."""


class MissingEntry(errors.Error, KeyError, RuntimeError):
    """Options were asked for an entry that they lack."""


_OURS = {
    "Fail": errors.Error,
    "RuntimeException": errors.Error,
    "InvalidArgument": errors.InputError,
    "InvalidGraph": errors.ModelError,
    "NotImplemented": errors.UnsupportedError,
    "EPFail": errors.DeviceError,
    "NoSuchFile": NoSuchFile,
    "InvalidProtobuf": InvalidProtobuf,
}
_NEVER_RAISED = (
    *("DeviceReset", "EngineError", "ModelLoadCanceled", "ModelLoaded"),
    *("ModelRequiresCompilation", "NoModel", "NotFound"),
)
CLASSES = _OURS | {name: type(name, (errors.Error,), {}) for name in _NEVER_RAISED}
