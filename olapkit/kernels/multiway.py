"""MultiWay: all the cuboids of a dense chunk at once, by position and with no search.

After Zhao, Deshpande and Naughton, "An array-based algorithm for simultaneous multidimensional
aggregates" (1997). A chunk is an array with an axis for each level, and one more place on each axis
for "all". One pass over the rows fills it, and one sweep along each axis fills that axis's "all".
The largest axis goes first, so each cuboid is last summed along its shortest missing axis, which
is to say from its smallest parent. The cost is the chunk's volume times its number of axes.

A cube too large for one chunk is cut along its largest levels, so the planes that must be held,
which lack those levels, are the smallest there are. Unlike the paper, we hold a plane as its cells
that are not empty, and pass over any chunk whose total fails the conditions.
"""

from olapkit.kernels.native import LOW, ahead, hot, lowest_bit, pointer
from olapkit.kernels.parts import merge
from olapkit.kernels.space import (
    FAMILY,
    Space,
    Task,
    emit,
    field_of,
    reaches,
    row_at,
    set_code,
)

CHUNK = 1 << 18
"""The most cells in a chunk."""
BLOCK = 512
"""The number of rows whose places in a chunk are worked out together."""


@hot
def sweep(space: Space, task: Task, volume: int) -> None:
    """Emit every cell below the task's, from a chunk of `volume` cells."""
    rows, keys, layout = row_at(space.source, space.arena, task.start), space.keys, space.layout
    width, chunk, places = keys + layout.width, pointer(space.tallies), pointer(space.members)
    words = ahead(places, BLOCK)

    # A star lands on "all", which is the only place where it counts.
    for first in range(0, task.rows, BLOCK):
        block, length = ahead(rows, first * width), min(BLOCK, task.rows - first)
        for number in range(length):
            places[number] = 0
        waiting, gathered = task.todo, -1
        while waiting:
            field = field_of(space.fields, lowest_bit(waiting))
            waiting &= waiting - 1
            if field.word != gathered:  # Once adjacent, several keys go through one instruction.
                gathered = field.word
                for number in range(length):
                    words[number] = block[number * width + gathered]
            for number in range(length):
                before = (places[number] & LOW) * (field.size + 1 & LOW)
                places[number] = before + (words[number] >> field.shift & field.mask)
        for number in range(length):
            tally = ahead(block, number * width + keys)
            merge(ahead(chunk, places[number] * layout.width), tally, layout)

    waiting, stride, last = task.todo, volume * layout.width, 0
    while waiting:
        last = lowest_bit(waiting)
        waiting &= waiting - 1
        size = field_of(space.fields, last).size
        span, stride = stride, stride // (size + 1)
        for start in range(0, volume * layout.width, span):
            total = ahead(chunk, start + size * stride)
            for code in range(size):
                plane = ahead(chunk, start + code * stride)
                if layout.integers == layout.width and waiting:
                    for word in range(stride):
                        total[word] += plane[word]
                else:
                    for word in range(0, stride, layout.width):
                        merge(ahead(total, word), ahead(plane, word), layout)

    # Cells are read off in lines along the last axis, which no level in the chunk is below.
    along = field_of(space.fields, last)
    lines, key = volume // (along.size + 1), places
    for word in range(keys):
        key[word] = rows[word]
    for number in range(lines):
        line = ahead(chunk, number * (along.size + 1) * layout.width)
        if line[along.size * layout.width] < space.support:
            continue
        kept, barred, rest, stride = task.kept, 0, number, lines
        waiting = task.todo & ~(1 << last)
        while waiting:
            level = lowest_bit(waiting)
            waiting &= waiting - 1
            field = field_of(space.fields, level)
            stride //= field.size + 1
            code = rest // stride
            rest -= code * stride
            set_code(key, field, code)
            if code < field.size:
                kept |= 1 << level
            else:
                barred |= space.fields[level, FAMILY]
        for code in range(along.size + 1):
            tally = ahead(line, code * layout.width)
            levels = kept | 1 << last if code < along.size else kept
            wanted = tally[0] >= space.support and levels != task.kept and not levels & barred
            if wanted and reaches(tally, space.floors, space.pruned):
                set_code(emit(space.cells, space.used, key, keys, tally, levels), along, code)

    for word in range(volume * layout.width):
        chunk[word] = 0
