"""Realistic nodes of every operator. With `n` = 10, each has ten times the work of `n` = 1."""

from . import arithmetic, classical, contributed, images, structure

WITHOUT_WORK = {
    *("Constant", "Identity", "Shape", "Size", "Optional", "OptionalGetElement"),
    *("OptionalHasElement", "SequenceEmpty", "SequenceLength", "SequenceAt", "SequenceErase"),
    *("SequenceConstruct", "SequenceInsert"),
}
"""Their time does not depend on the size of a tensor, beyond a copy of the result."""

FAMILIES = (
    *(
        arithmetic.elementwise,
        arithmetic.reductions,
        arithmetic.normalisations,
        arithmetic.products,
        arithmetic.quantised,
    ),
    *(images.windows, images.resampling, images.signals),
    *(structure.moves, structure.selections, structure.texts, structure.control),
    *(contributed.recent, contributed.of_onnxruntime),
    *(classical.features, classical.models, classical.of_old_exporters),
)
