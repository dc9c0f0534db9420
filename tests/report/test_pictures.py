import itertools
from collections import Counter

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fusecheck.ir.case import Case, Input, Program, Storage, Values, make_node, unshared_call
from fusecheck.ir.layout import Layout, dense_layout
from fusecheck.ir.verdict import Failure
from fusecheck.report.graph_picture import MAX_BOXES, graph_picture
from fusecheck.report.memory_picture import MAX_COLUMNS, MAX_ROWS, output_grid, storage_grids

CRASH = Failure("crash", "")


def grid_of(layout, failure=CRASH):
    call = unshared_call([(layout, Storage("float32", layout.extent, Values("ramp")))])
    (grid,) = storage_grids(Case(Program((Input("x", "float32"),), (), ("x",)), (call,)), failure)
    return grid


def mutation_at(*positions):
    return Failure("mutation", "", storage=0, wrong=len(positions), positions=positions)


def wrong_positions(grid):
    return [cell.position for cell in grid.cells if cell.wrong]


def test_a_write_points_back_at_its_target_and_feeds_later_reads(sample_case):
    graph = graph_picture(sample_case.program, "b")
    labels = {index: box.label for index, box in graph.boxes.items()}
    assert {(labels[edge.start], labels[edge.end], edge.write) for edge in graph.edges} == {
        ("y: float32", "a = mul", False),
        ("s: float64", "a = mul", False),
        ("a = mul", "x.add_", False),
        ("x.add_", "x: float32", True),
        ("x.add_", "b = neg", False),
    }
    assert [box.value for box in graph.boxes.values() if box.failing and box.output] == ["b"]


def test_a_write_through_a_view_lies_between_earlier_and_later_reads_of_the_base():
    nodes = (
        make_node("view", "transpose", "x", dim0=0, dim1=1),
        make_node("a", "neg", "x"),
        make_node("before", "add", "a", "x"),
        make_node("", "neg_", "view"),
        make_node("after", "neg", "x"),
    )
    graph = graph_picture(Program((Input("x", "float32"),), nodes, ("before", "after")))
    top = {box.label: box.y for box in graph.boxes.values()}
    assert top["before = add"] < top["view.neg_"] < top["after = neg"]


@st.composite
def programs(draw):
    names, nodes = ["x", "y"], []
    for number in range(draw(st.integers(0, 45))):
        operands = [draw(st.sampled_from(names)) for _ in range(2)]
        if draw(st.booleans()):
            nodes.append(make_node("", "add_", *operands))
        else:
            nodes.append(make_node(f"t{number}", "add", *operands))
            names.append(f"t{number}")
    return Program((Input("x", "int64"), Input("y", "int64")), tuple(nodes), (names[-1],))


@seed(0)
@settings(max_examples=40, deadline=None, database=None)
@given(programs())
def test_boxes_lie_apart_inside_the_picture_and_reads_run_downwards(program):
    graph = graph_picture(program)
    for box in graph.boxes.values():
        assert box.width / 2 <= box.x <= graph.width - box.width / 2
        assert 0 <= box.y < graph.height
    for first, second in itertools.combinations(graph.boxes.values(), 2):
        assert first.y != second.y or abs(first.x - second.x) > (first.width + second.width) / 2
    for edge in graph.edges:
        assert (graph.boxes[edge.start].y > graph.boxes[edge.end].y) == edge.write


def test_a_long_program_is_cut_down_to_the_neighbours_of_the_failing_value():
    nodes = tuple(make_node(f"t{step + 1}", "neg", f"t{step}") for step in range(200))
    graph = graph_picture(Program((Input("t0", "float32"),), nodes, ("t200",)), "t90")
    assert (len(graph.boxes), graph.omitted) == (MAX_BOXES, 201 - MAX_BOXES)
    assert {"t80", "t90", "t100"} <= {box.value for box in graph.boxes.values()}
    assert graph.height < 2000


@seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=3), st.integers(0, 20))
def test_every_cell_agrees_with_walking_the_layout(axes, offset):
    sizes, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    addresses = [
        offset + sum(step * stride for step, stride in zip(index, strides, strict=True))
        for index in itertools.product(*map(range, sizes))
    ]
    counts = Counter(addresses)
    for cell in grid_of(Layout(sizes, strides, offset)).cells:
        if counts[cell.position] == 0:
            assert (cell.role, cell.text) == ("gap", "")
        elif counts[cell.position] == 1:
            assert (cell.role, cell.text) == ("viewed", str(addresses.index(cell.position)))
        else:
            assert (cell.role, cell.text) == ("repeated", f"{counts[cell.position]}x")


def test_inputs_that_share_a_storage_get_a_band_each(sample_case):
    (grid,) = storage_grids(sample_case, CRASH)
    (row,) = grid.rows
    assert grid.names == ("x", "y")
    covered = [[cell.position for cell in band if cell.role != "gap"] for band in row.bands]
    assert covered == [[1, 2, 3, 5, 6, 7], [9, 10, 11]]


def test_writes_to_gaps_and_to_both_guard_bands_are_marked():
    grid = grid_of(Layout((3,), (2,)), mutation_at(-2, 1, 2, 5))
    marked = {cell.position: cell.role for cell in grid.cells if cell.wrong}
    assert marked == {-2: "guard", 1: "gap", 2: "viewed", 5: "guard"}


def test_an_output_s_wrong_positions_are_not_marked_in_a_storage(sample_case, sample_finding):
    (grid,) = storage_grids(sample_case, sample_finding.failure)
    assert wrong_positions(grid) == []
    assert wrong_positions(output_grid(sample_finding.failure)) == [1, 5]


@pytest.mark.parametrize(
    "layout",
    [
        dense_layout((1024, 1024, 1024)),
        Layout((3, 2), (2**30, 1), 2**30),
        Layout((1000, 1000, 1000), (2, 2, 2)),
        Layout((2**20, 5), (0, 1)),
        Layout((), (), 3),
    ],
)
def test_any_storage_fits_a_small_grid_that_shows_its_wrong_element(layout):
    middle = layout.extent // 2
    grid = grid_of(layout, mutation_at(middle))
    assert len(grid.cells) <= MAX_ROWS * MAX_COLUMNS
    assert wrong_positions(grid) == [middle]
    assert len(grid.cells) + sum(row.skipped for row in grid.rows) == layout.extent


def test_an_empty_storage_has_a_caption_and_no_cells():
    grid = grid_of(dense_layout((0, 3)))
    assert (grid.caption, grid.cells) == ("Storage of x: length 0", [])


@pytest.mark.parametrize(
    ("shape", "position", "label"),
    [((), 0, "[]"), ((2, 3, 4), 17, "[1, 1, 0]"), ((1000, 1000), 500_999, "[500, 992]")],
)
def test_an_output_row_is_labelled_with_its_first_index(shape, position, label):
    grid = output_grid(Failure("value", "", shape=shape, wrong=1, positions=(position,)))
    assert [row.label for row in grid.rows if any(cell.wrong for cell in row.bands[0])] == [label]
    assert len(grid.cells) <= MAX_ROWS * MAX_COLUMNS


def test_elements_after_the_last_recorded_position_are_not_shown_as_right():
    grid = output_grid(Failure("value", "", shape=(5,), wrong=3, positions=(0, 2)))
    assert [cell.text for cell in grid.cells if not cell.wrong] == ["", "?", "?"]


def test_each_result_of_an_op_can_be_read(case_of):
    case = case_of("values, order = x.sort(); return values + order", x="torch.ones(3)")
    assert "aten.sort" in repr(graph_picture(case.program, ""))
