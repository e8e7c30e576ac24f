"""Puts what a PDF draws apart into the row where it belongs.

All other text stays in the order in which it was drawn, which keeps paragraphs and addresses whole.
"""

from __future__ import annotations

from handrail.batch._documents.pdf_boxes import Box, Cell, Line, is_figures

_WRAPPED_LINES = 6
_PROSE_WORDS = 5  # The lines of a paragraph have at least this many words, on average.


def line_beside(lines: list[Line], box: Box) -> Line | None:
    """Return the line that a picture or a field stands in: the nearest before it, or else after."""
    beside = (
        (cell.box.left < box.left, cell.box.overlap(box), at)
        for at, line in enumerate(lines)
        if box.bottom < line[0].box.middle[1] < box.top
        for cell in line
        if box.height < 3 * cell.box.height
    )
    return lines[nearest[-1]] if (nearest := max(beside, default=None)) else None


def add_field(lines: list[Line], field: Cell) -> bool:
    """Put a form's field in the line beside it, or under the one above. Say if there was one."""
    box = field.box
    if line := line_beside(lines, box):
        line.insert(sum(cell.box.left < box.left for cell in line), field)
        return True
    above = [(line[0].box.bottom - box.middle[1], at) for at, line in enumerate(lines)]
    nearest = min((each for each in above if 0 < each[0] < 3 * box.height), default=None)
    if nearest and box.height < 3 * lines[nearest[1]][0].box.height:
        lines.insert(nearest[1] + 1, [field])
        return True
    return False


def in_rows(lines: list[Line]) -> list[Line]:
    """Join the lines of a row that were drawn apart, as in a table that is drawn by column.

    A row is joined if one of its lines is in a column of values. A paragraph beside it stays whole,
    and so does a wrapped description that the row's figures follow.
    """
    rows = [row for row in _at_one_height(lines) if len(row) > 1]
    row_of = {index: row for row in rows for index in row}
    blocks = _blocks(lines, row_of)
    values = {at for block in blocks if _are_values(block, lines, row_of) for at in block}
    prose = {at for block in blocks if _is_prose([lines[at] for at in block]) for at in block}
    moved = list(lines)
    for row in rows:
        if not (places := [place for place, index in enumerate(row) if index in values]):
            continue
        # A lone value needs the line before it, even if that is long.
        start, end = places[0] - (len(lines[row[places[0]]]) == 1), max(places[-1], 1) + 1
        joined = [at for place, at in enumerate(row) if start <= place < end or at not in prose]
        for index in joined:
            moved[index] = []
        cells = (cell for index in joined for cell in lines[index])
        moved[min(joined)] = sorted(cells, key=lambda cell: cell.box.left)
    return list(filter(None, moved))


def _at_one_height(lines: list[Line]) -> list[list[int]]:
    """Return the indexes of the lines that stand side by side, from left to right."""
    rows: list[list[int]] = []
    for index in sorted(range(len(lines)), key=lambda at: lines[at][0].box.bottom):
        box = lines[index][0].box
        first = lines[rows[-1][0]][0].box if rows else box
        if not rows or box.bottom - first.bottom > 0.25 * min(box.height, first.height):
            rows.append([index])
        elif all(
            a.box.overlap(b.box) < 0 for at in rows[-1] for a in lines[at] for b in lines[index]
        ):
            rows[-1].append(index)
    return [sorted(row, key=lambda at: lines[at][0].box.left) for row in rows]


def _blocks(lines: list[Line], row_of: dict[int, list[int]]) -> list[list[int]]:
    """Return the runs of lines that were drawn one under another, and have others beside them."""
    blocks: list[list[int]] = []
    for index in sorted(row_of):
        if blocks and blocks[-1][-1] == index - 1 and _is_under(lines[index], lines[index - 1]):
            blocks[-1].append(index)
        else:
            blocks.append([index])
    return blocks


def _is_under(line: Line, above: Line) -> bool:
    is_lower = line[0].box.bottom < above[0].box.bottom
    return is_lower and any(a.box.overlap(b.box) > 0 for a in above for b in line)


def _is_prose(block: list[Line]) -> bool:
    words = sum(len(cell.text.split()) for line in block for cell in line)
    return len(block) > 1 and words >= _PROSE_WORDS * len(block)


def _are_values(block: list[int], lines: list[Line], row_of: dict[int, list[int]]) -> bool:
    """Return whether some lines mean nothing without the lines beside them."""
    first, own = block[0], [lines[at] for at in block]
    if len(block) == 1:
        above, box = lines[first - 1], own[0][0].box
        goes_on = _is_under(own[0], above) and above[0].box.bottom - box.bottom < 2 * box.height
        is_apart = max(row_of[first]) - min(row_of[first]) > _WRAPPED_LINES
        if _has_no_label(own[0]) and is_apart and (_has_no_label(above) or not goes_on):
            return True
    elif 2 * sum(map(_has_no_label, own)) > len(own) or (len(own) == 2 and _has_no_label(own[1])):
        return True
    labels = [row[place - 1] for at in block if (place := (row := row_of[at]).index(at))]
    if len(labels) < len(block) or _is_prose(own) or _is_prose([lines[at] for at in labels]):
        return False
    if all(lines[at][-1].text.endswith(":") for at in labels):
        return True
    # Order alone pairs labels with values unless a value is missing, or was drawn with its label.
    around = [lines[at] for at in (labels[0] - 1, labels[-1] + 1) if 0 <= at < len(lines)]
    is_begun = any(line[1:] and line[-1].box.overlap(own[0][0].box) > 0 for line in around)
    is_column = all(_is_under(lines[at + 1], lines[at]) for at in range(labels[0], labels[-1]))
    is_missing = labels[-1] - labels[0] >= len(block)
    is_list = is_column and _is_aligned(own) and _is_aligned([lines[at] for at in labels])
    return len(block) > 1 and is_list and (is_begun or is_missing)


def _has_no_label(line: Line) -> bool:
    return is_figures(line[:1])


def _is_aligned(block: list[Line]) -> bool:
    edges = [line[0].box.left for line in block], [line[-1].box.right for line in block]
    return any(max(each) - min(each) < 1 for each in edges)
