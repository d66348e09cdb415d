"""One query against one cell: which of its rows may be among the best?

Let u be the query less the cell's centre, and r a row less the centre. The tile holds the signs of
r. Each plane is weighted 0, 1 or 2 by the size of u in its direction and inverted where u is
negative, so a row's sum of planes estimates the cosine of u and r (RaBitQ: Gao and Long, 2024).
With a margin for that estimate's error, a row at the distance `rho` from the centre then costs
at least

    base + curve * rho**2 - rho * (slope * sum + lift)

in the part's space. Rows are sorted by rho, so each lane of 64 has one least sum that can beat the
query's bound, and all 512 sums are compared at once. Only rows that pass are looked at singly.
"""

from typing import Any

import numpy as np

from hashdb.kernels.emit import favour_size
from hashdb.kernels.intrinsics import (
    int64,
    lane_number,
    lowest_bit,
    pointer,
    popcount,
    record_at,
    words,
)
from hashdb.kernels.jit import helper, inlined, summing_helper
from hashdb.kernels.planes import TILE_BYTES, TILE_ROWS
from hashdb.search.neighbours.lanes import DIGITS, GROUP, add_weighted, at_most, reaching
from hashdb.search.neighbours.layout import (
    CENTRE_SCALE,
    HEAD_BYTES,
    INSIDE,
    LEVELS,
    MAX_PLANES,
    MAX_SLOTS,
    N_LANES,
    N_ROWS,
    OUTSIDE,
    SLOT_BITS,
    entries_at,
    planes_at,
)
from hashdb.search.neighbours.state import IP, MATRIX, PLAN, prefetch_bytes

# A query's survivors are float32 costs, and SURVIVOR_BYTES on, as many int32 slots.
SURVIVOR_ROOM = 2 * TILE_ROWS
SURVIVOR_BYTES = 4 * SURVIVOR_ROOM + 256

# Where a visit keeps things in the call's scratch memory.
_SUMS, _NEEDED, _MARKS, _OPEN = 0, *((DIGITS + place) * TILE_BYTES for place in range(3))
_SIZES = _OPEN + TILE_BYTES
_FLIPS = _SIZES + 4 * MAX_PLANES
_ONES = _FLIPS + 8 * MAX_PLANES + 64
_TWOS = _ONES + 2 * MAX_PLANES + 64
VISIT_BYTES = _TWOS + 2 * MAX_PLANES + 64

_LIGHT, _HEAVY = 0.65, 1.45  # of u's typical value, from which a plane counts once and twice
_MEAN_SIZE = np.sqrt(2 / np.pi)  # of a normal variable
_VARIANCE = 0.77  # of the estimated cosine, times the number of planes
_OUTSIDE_COSINE = 0.4  # allowed for between the parts of u and r that the projection leaves out
_MOST_RANK = (1 << 31 - SLOT_BITS) - 1
_BISECTIONS = 14
_FOUR = 0x0001000100010001  # times a number, that number in each of four uint16

# For each byte, 8 times the positions of its set bits, as eight uint16 in two words.
_POSITIONS = np.array(
    [([8 * bit for bit in range(8) if byte >> bit & 1] + [0] * 8)[:8] for byte in range(256)], "<u2"
).view(np.int64)


@helper
def visit(
    call: Any, part: Any, query: Any, cell: int, wanted: int, rank: int, ahead: int, n_lines: int
) -> int:
    """Add to the query's survivors the allowed rows of the cell at an address that pass its bound.

    With `wanted`, about that many of the best pass instead, and the result says how many allowed
    rows were left out. On the way, `n_lines` cache lines from `ahead` on are prefetched.

    `rank` is the cell's. If a filter or deletes have left it nearly empty, it is taken off the
    query's count again, so that it does not use up the query's effort.
    """
    n_planes, scratch = record_at(part.centres, MATRIX).width, call.scratch
    head, entries = pointer(cell, np.float32), pointer(cell + entries_at(n_planes), np.uint32)
    is_ip = record_at(call.plan, PLAN).metric == IP
    gap, product = _subtract_centre(query.projected, cell, n_planes, is_ip, scratch)
    weight, gain = _sum_planes(cell, n_planes, gap, ahead, n_lines, scratch)
    distance = np.sqrt(gap + query.outside**2)
    slope = max(2 * head[INSIDE] * gain, 1e-30)
    lift = (
        (0 if wanted else part.margin + query.strangeness / 2)
        * np.sqrt(_VARIANCE / n_planes)
        * distance
    )
    lift += _OUTSIDE_COSINE * head[OUTSIDE] * query.outside - slope * weight / 2
    base, curve = -product, 0.0
    if not is_ip:
        base, curve, slope, lift = distance**2, 1.0, 2 * slope, 2 * lift
    n_rows, left_out = int64(head[N_ROWS]), 0
    if wanted:
        left_out = _mark_best(call, part, cell, n_rows, wanted, curve, slope, lift, weight)
    elif not _mark(
        cell, base - (query.bound - query.offset) / query.factor, curve, slope, lift, scratch
    ):
        return 0
    costs, count = pointer(query.survivors, np.float32), query.n_survivors
    slots, step = (
        pointer(query.survivors + SURVIVOR_BYTES, np.int32),
        (head[N_LANES] - head[0]) / LEVELS,
    )
    tag, n_marked = min(rank, _MOST_RANK) << SLOT_BITS, n_rows if wanted else 0
    for word in range((n_rows + 63) >> 6):
        bits = words(scratch + _MARKS)[word] & _lane_rows(n_rows, word)
        n_marked += 0 if wanted else popcount(bits)
        while bits:
            row = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            slot = int64(entries[row]) & (MAX_SLOTS - 1)
            if _is_allowed(call, part, slot):
                rho = head[0] + (entries[row] >> SLOT_BITS) * step
                rise = slope * lane_number(scratch + _SUMS, DIGITS, row) + lift
                costs[count], slots[count] = base + rho * (curve * rho - rise), slot | tag
                count += 1
    expected = call.share * n_marked
    query.rank -= expected >= 2 and 4 * (count - query.n_survivors + left_out) < expected
    query.n_survivors = count
    return left_out


@inlined
def _is_allowed(call: Any, part: Any, slot: int) -> bool:
    place = int64(pointer(part.rows, np.int32)[slot]) if part.rows else slot
    row = part.start + place
    return place >= 0 and (
        not call.allowed or (words(call.allowed)[row >> 6] >> (row & 63)) & 1 != 0
    )


@inlined
def _lane_rows(n_rows: int, word: int) -> int:
    """A bit for each of a lane's places that holds a row."""
    return -1 if n_rows - 64 * word >= 64 else (1 << max(n_rows - 64 * word, 0)) - 1


@summing_helper
def _subtract_centre(
    projected: int, cell: int, n_planes: int, is_ip: bool, scratch: int
) -> tuple[float, float]:
    """Write the sizes and signs of u. Returns its squared length, and the query times the centre.

    An inner product is linear, so for that u is the query itself.
    """
    own, centre = pointer(projected, np.float32), pointer(cell + HEAD_BYTES, np.int8)
    sizes, flips = pointer(scratch + _SIZES, np.float32), words(scratch + _FLIPS)
    scale = pointer(cell, np.float32)[CENTRE_SCALE]
    taken = np.float32(0) if is_ip else scale
    gap = product = np.float32(0)
    for plane in range(n_planes):
        value = own[plane] - taken * np.float32(centre[plane])
        product += own[plane] * np.float32(centre[plane])
        gap += value * value
        sizes[plane], flips[plane] = abs(value), -int64(value < 0)
    flips[n_planes] = 0
    return np.float64(gap), np.float64(product * scale)


@summing_helper
def _sum_planes(
    cell: int, n_planes: int, gap: float, ahead: int, n_lines: int, scratch: int
) -> tuple[int, float]:
    """Write each row's sum. Returns the largest possible, and half a unit's worth in u·r / |r|."""
    typical, sizes = np.sqrt(gap / n_planes), pointer(scratch + _SIZES, np.float32)
    light, heavy = np.float32(_LIGHT * typical), np.float32(_HEAVY * typical)
    weighted = np.float32(1e-30)
    for plane in range(n_planes):
        weighted += sizes[plane] * (
            np.float32(sizes[plane] > light) + np.float32(sizes[plane] > heavy)
        )
    n_ones = n_twos = int64(0)
    for first in range(0, n_planes, 64):
        twos = ~at_most(scratch + _SIZES + 4 * first, heavy)
        ones = ~at_most(scratch + _SIZES + 4 * first, light) & ~twos
        n_ones = _list_planes(scratch + _ONES, n_ones, ones, first)
        n_twos = _list_planes(scratch + _TWOS, n_twos, twos, first)
    for end in (scratch + _ONES + 2 * n_ones, scratch + _TWOS + 2 * n_twos):
        words(end)[0] = words(end)[1] = 8 * n_planes * _FOUR
    groups = (n_ones + GROUP - 1) // GROUP, (n_twos + GROUP - 1) // GROUP
    pace = int64(np.uint32(n_lines) // np.uint32(groups[0] + groups[1] + 1))
    lists = scratch + _ONES, groups[0], scratch + _TWOS, groups[1]
    planes = cell + planes_at(n_planes)
    reached = add_weighted(planes, scratch + _FLIPS, *lists, scratch + _SUMS, ahead, pace)
    prefetch_bytes(reached, ahead + 64 * n_lines - reached)
    return n_ones + 2 * n_twos, gap / (weighted * np.sqrt(n_planes) * _MEAN_SIZE)


@inlined
def _list_planes(listed: int, count: int, marks: int, first: int) -> int:
    """Append to a list the marked ones of 64 planes, without a branch. Returns its new length."""
    for shift in range(0, 64, 8):
        byte, end = (marks >> shift) & 255, words(listed + 2 * count)
        end[0] = _POSITIONS[byte, 0] + 8 * (first + shift) * _FOUR
        end[1] = _POSITIONS[byte, 1] + 8 * (first + shift) * _FOUR
        count += popcount(byte)
    return count


@summing_helper
def _mark(cell: int, excess: float, curve: float, slope: float, lift: float, scratch: int) -> int:
    """Mark the rows whose cost can fall `excess` below the base, and count them."""
    edges, needed = pointer(cell, np.float32), words(scratch + _NEEDED)
    easiest = np.sqrt(max(excess, 0.0) / max(curve, 1e-30))
    for lane in range(N_LANES):
        rho = max(min(max(easiest, np.float64(edges[lane])), np.float64(edges[lane + 1])), 1e-20)
        least = (excess / rho + curve * rho - lift) / slope
        needed[lane] = int64(np.ceil(min(max(least, 0.0), (1 << DIGITS) - 1.0)))
    return reaching(scratch + _SUMS, scratch + _NEEDED, scratch + _MARKS)


@helper
def _mark_best(
    call: Any,
    part: Any,
    cell: int,
    n_rows: int,
    wanted: int,
    curve: float,
    slope: float,
    lift: float,
    weight: int,
) -> int:
    """Mark at least `wanted` allowed rows, the best, or all. Returns how many are left out."""
    favour_size()
    marks, allowed = words(call.scratch + _MARKS), words(call.scratch + _OPEN)
    entries = pointer(cell + entries_at(record_at(part.centres, MATRIX).width), np.uint32)
    total = 0
    for word in range(N_LANES):
        bits = _lane_rows(n_rows, word)
        if call.allowed:
            for bit in range(popcount(bits)):
                slot = int64(entries[64 * word + bit]) & (MAX_SLOTS - 1)
                bits ^= int64(not _is_allowed(call, part, slot)) << bit
        allowed[word] = bits
        total += popcount(bits)
    furthest = np.float64(pointer(cell, np.float32)[N_LANES])
    rise = abs(lift) + slope * weight
    loose, strict, count = -furthest * (curve * furthest + rise), furthest * rise, total
    for _ in range(_BISECTIONS):
        if 4 * count <= 5 * wanted:
            break
        excess, passing = (loose + strict) / 2, 0
        _mark(cell, excess, curve, slope, lift, call.scratch)
        for word in range(N_LANES):
            passing += popcount(marks[word] & allowed[word])
        if passing >= wanted:
            loose, count = excess, passing
        else:
            strict = excess
    _mark(cell, loose, curve, slope, lift, call.scratch)
    for word in range(N_LANES):
        marks[word] = allowed[word] & (marks[word] if count < total else -1)
    return total - count
