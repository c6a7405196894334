"""The parameters of the GPU's attention, and how they follow from a problem and a device."""

import dataclasses
import math
from dataclasses import dataclass

from onnx_plaidml.compiler.ir.stages import Attention
from onnx_plaidml.compiler.schedules.gpu.access import LANES, count_of, power_above
from onnx_plaidml.compiler.target import Target
from onnx_plaidml.tile.sizes import estimate

FEW_ROWS = 4
"""Up to here, the time goes into reading the keys and values."""
_MEMBERS = 16
_SLAB = 64
_GROUPS_PER_CORE = 2
_KEYS_IN_A_PART = 256
_KEYS_PER_ROW_OF_A_PART = 16


@dataclass(frozen=True)
class Blocks:
    """All but `slab` and `runs` are powers of two."""

    teams: int
    members: int
    """A work-group has so many teams of so many work items."""
    rows: int
    """For each team."""
    keys: int
    """For each member, in a block."""
    slab: int
    """The channels that are in local memory together."""
    across: int
    runs: int
    """So many members take so many vectors of columns each. Further ones share out the keys."""
    terms: int
    """The keys whose values are in local memory together."""

    @property
    def threads(self) -> int:
        return self.teams * self.members

    @property
    def height(self) -> int:
        return self.teams * self.rows

    @property
    def length(self) -> int:
        return self.members * self.keys

    @property
    def width(self) -> int:
        return self.across * self.runs * LANES

    @property
    def slices(self) -> int:
        return self.members // self.across

    @property
    def pitch(self) -> int:
        """Of queries and keys. An odd count of vectors puts neighbouring lines in other banks."""
        return (self.slab // LANES | 1) * LANES

    @property
    def weight_pitch(self) -> int:
        return (self.teams | 1) * self.rows

    @property
    def staged_cells(self) -> int:
        """Keys, then values, and at last the sums of the slices take turns in one buffer."""
        sums = self.threads * self.rows * LANES if self.slices > 1 else 0
        return max(self.length * self.pitch, self.terms * self.width, sums)

    def fits(self, target: Target) -> bool:
        powers = (self.teams, self.members, self.rows, self.keys, self.across, self.terms)
        if any(n != power_above(n) for n in powers) or min(self.slab, self.runs) < 1:
            return False
        exchanged = self.threads * (3 * self.rows + 2)
        cells = self.height * self.pitch + self.length * self.weight_pitch + self.staged_cells
        return (
            4 * (cells + exchanged) <= target.local_bytes
            and self.threads <= target.max_group_size
            and self.rows <= LANES
            and self.slab % LANES == 0
            and self.across <= self.members
            and self.slices <= self.terms <= self.length
            and self.rows * (self.keys + self.runs * LANES) <= LANES * target.registers
        )


def choose_blocks(attention: Attention, target: Target) -> Blocks:
    rows, keys = max(1, estimate(attention.row.extent)), estimate(attention.key.extent)
    channels = math.ceil(int(attention.channel.extent) / LANES) * LANES
    vectors, threads = math.ceil(int(attention.column.extent) / LANES), target.group_size
    is_few = isinstance(attention.row.extent, int) and rows <= FEW_ROWS
    members = threads if is_few else min(_MEMBERS, threads)
    across = min(members, power_above(vectors))
    own_rows = min(LANES, power_above(rows) if is_few else target.registers // LANES)
    runs = min(math.ceil(vectors / across), max(1, target.registers // (2 * own_rows)))
    own_keys = 1 if is_few else min(LANES, power_above(keys / members))
    b = Blocks(
        *(threads // members, members, own_rows, own_keys),
        *(_slab(channels, _SLAB), across, runs, members * own_keys),
    )
    while not is_few and b.rows > 1 and not fills(attention, b.height, target):
        b = dataclasses.replace(b, rows=b.rows // 2)
    while not b.fits(target):
        b = _smaller(b, channels)
    name = f"attention {count_of(attention.batch)}x{rows}x{keys}"
    return target.choose(name, b, lambda other: other.fits(target))


def part_length(attention: Attention, height: int, block: int, target: Target) -> int | None:
    """The keys for each work-group, if the rows are too few for the cores. A cache may grow."""
    rows, keys = attention.row.extent, attention.key.extent
    if not isinstance(rows, int):
        return None
    length = math.ceil(max(_KEYS_IN_A_PART, _KEYS_PER_ROW_OF_A_PART * rows) / block) * block
    is_long = estimate(keys) >= 2 * length or (rows <= FEW_ROWS and not isinstance(keys, int))
    return length if is_long and not fills(attention, height, target) else None


def fills(attention: Attention, height: int, target: Target) -> bool:
    """Whether work-groups of so many rows keep the cores busy."""
    groups = count_of(attention.batch) * math.ceil(estimate(attention.row.extent) / height)
    return groups >= _GROUPS_PER_CORE * target.cores


def _slab(channels: int, most: int) -> int:
    """The size of the fewest equal slabs."""
    return math.ceil(channels / math.ceil(channels / most) / LANES) * LANES


def _smaller(b: Blocks, channels: int) -> Blocks:
    if b.terms > b.slices and b.terms * b.width > b.length * b.pitch:
        return dataclasses.replace(b, terms=b.terms // 2)
    if b.slab > 4 * LANES or (b.slab > LANES and b.keys == b.rows == 1):
        return dataclasses.replace(b, slab=_slab(channels, b.slab // (2 * LANES) * LANES))
    if b.keys > 1:
        return dataclasses.replace(b, keys=b.keys // 2, terms=min(b.terms, b.length // 2))
    if b.rows > 1:
        return dataclasses.replace(b, rows=b.rows // 2)
    if b.runs > 1:
        return dataclasses.replace(b, runs=b.runs // 2)
    if b.teams > 1:
        return dataclasses.replace(b, teams=b.teams // 2)
    members = b.members // 2
    across = min(b.across, members)
    return dataclasses.replace(b, members=members, across=across, terms=members // across)
