"""Every error and warning that the package raises."""


class Error(Exception):
    """The base of all our errors."""


class ModelError(Error, ValueError):
    """The model cannot be read, or a node is invalid for the tensors that reach it."""


class LimitError(ModelError):
    """The model asks for more than its `Limits` allow, or than the machine has."""


class UnsupportedError(Error, NotImplementedError):
    """The model is valid but uses something that is not implemented."""


class InputError(Error, ValueError):
    """The data given to a run does not fit the model."""


class DeviceError(Error, RuntimeError):
    """A driver failed to build, allocate or launch."""


class DeviceNotFoundError(DeviceError):
    """The requested device or engine does not exist here, or does not work."""


class FallbackWarning(UserWarning):
    """Work runs somewhere slower than was asked for."""
