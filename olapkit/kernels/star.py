"""Star-Cubing: shrink a cell's rows to a star-tree before searching below it.

After Xin, Han, Li and Wah, "Star-Cubing: computing iceberg cubes by top-down and bottom-up
integration" (2003). A member that is too rare within a cell can be in no cell below it, so all
such members of a level become one star. Rows that then agree share a path, and are aggregated once
for all the cuboids below. Leaving out a tree's first level gives a child tree, computed from its
parent's paths and not from the facts. Skewed data collapse to a few heavy paths.

Unlike the paper, we hold a tree as the array of its distinct paths, with no nodes or pointers:
hashing merges the paths, and partitioning them finds a node's children. Each subtree gets a star
table of its own. Building a tree costs a pass over the rows for each level, and one to merge.
"""

from olapkit.kernels.native import ahead, hot, lowest_bit, pointer, scramble
from olapkit.kernels.parts import copy, merge
from olapkit.kernels.space import (
    FAMILY,
    MERGED,
    Space,
    Task,
    code_of,
    field_of,
    list_members,
    row_at,
    set_code,
)


@hot
def project(space: Space, task: Task) -> Task:
    """Copy the task's rows, without the codes of the levels that were left out."""
    rows = row_at(space.source, space.arena, task.start)
    copies = row_at(space.source, space.arena, task.free)
    width = space.keys + space.layout.width
    for word in range(task.rows * width):
        copies[word] = rows[word]
    for word in range(space.keys):
        wanted = 0
        for level in range(len(space.fields)):
            field = field_of(space.fields, level)
            if field.word == word and (task.kept | task.todo) >> level & 1:
                wanted |= field.mask << field.shift
        for number in range(task.rows):
            copies[number * width + word] &= wanted
    return Task(task.free, task.rows, task.kept, task.todo, task.free + task.rows, task.origin)


@hot
def reduce_to_stars(space: Space, task: Task) -> Task:
    """Replace rare members by the star, in place, and give up the levels that have no others."""
    rows, keys = row_at(space.source, space.arena, task.start), space.keys
    width = keys + space.layout.width
    counts, members = pointer(space.sizes), pointer(space.members)
    todo = waiting = task.todo
    while waiting:
        level = lowest_bit(waiting)
        waiting &= waiting - 1
        field = field_of(space.fields, level)
        for number in range(task.rows):
            row = ahead(rows, number * width)
            counts[code_of(row, field)] += row[keys]
        met = list_members(rows, task.rows, width, field, counts, members)
        frequent = 0
        for index in range(met):
            frequent += counts[members[index]] >= space.support and members[index] < field.size
        if frequent < met - (counts[field.size] > 0):
            for number in range(task.rows):
                row = ahead(rows, number * width)
                code = code_of(row, field)
                set_code(row, field, code if counts[code] >= space.support else field.size)
        if not frequent:
            todo &= ~space.fields[level, FAMILY]
        for index in range(met):
            counts[members[index]] = 0
    return Task(task.start, task.rows, task.kept, todo, task.free, task.origin)


@hot
def merge_paths(space: Space, task: Task) -> Task:
    """Merge the rows that have the same key, in place."""
    rows, keys, layout = row_at(space.source, space.arena, task.start), space.keys, space.layout
    width, slots = keys + layout.width, pointer(space.slots)
    capacity = 4
    while capacity < 2 * task.rows:
        capacity *= 2
    for slot in range(capacity):
        slots[slot] = -1
    paths = 0
    for number in range(task.rows):
        row = ahead(rows, number * width)
        slot = scramble(row[0])
        for word in range(1, keys):
            slot = scramble(slot ^ row[word])
        while True:
            slot &= capacity - 1
            if slots[slot] < 0:
                slots[slot] = paths
                copy(ahead(rows, paths * width), row, width)
                paths += 1
                break
            path = ahead(rows, slots[slot] * width)
            same = 0
            while same < keys and path[same] == row[same]:
                same += 1
            if same == keys:
                merge(ahead(path, keys), ahead(row, keys), layout)
                break
            slot += 1
    return Task(task.start, paths, task.kept, task.todo, task.start + paths, MERGED)
