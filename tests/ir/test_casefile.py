import json
import math
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck import UsageError, case_inputs, load_case, save_case
from fusecheck.ir.case import Case, Input, Program, Storage, Values, make_node, unshared_call
from fusecheck.ir.layout import dense_layout
from fusecheck.ops.casefile import case_json
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies import cases

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("cases") / "case.json"


@pytest.fixture(scope="module")
def sample(case_of):
    return case_of("return x.sum(0) * 2", x="torch.tensor([[1.0, float('nan')], [-0.0, 3]])")


@settings(max_examples=40)
@given(case=cases())
def test_round_trip(case, file):
    save_case(case, file)
    assert repr(load_case(file)) == repr(case)
    assert hash(load_case(file)) == hash(case)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_as_editors_save_them(sample, file, encoding):
    file.write_bytes(case_json(sample).replace("\n", "\r\n").encode(encoding))
    assert repr(load_case(file)) == repr(sample)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 3', '"format": 4', "Upgrade fusecheck"),
        ('"format": 3,', "", "no whole-number 'format'"),
        ('"op": "sum"', '"op": "summ"', "unknown op 'summ'"),
        ('"name": "x"', '"name": "x=print(1)"', "cannot name a value"),
        ('"name": "x"', '"name": "torch"', "cannot name a value"),
        ('["dims", [0]]', '["dims", "load(1)"]', "dims of sum must list"),
        ('["keepdim", false]', '["keepdim", "exit()"]', "must be true or false"),
        ('"sizes": [2, 2]', '"sizes": [99999999999, 2]', "must be from 0 to 4294967296"),
        ('"sizes": [2, 2]', '"sizes": [3, 2]', "runs past its storage"),
        ('"sizes": [2, 2]', '"sizes": "big"', "layout.sizes is wrong: Expected `array`"),
        ('"outputs"', '"outptus"', "unknown field `outptus`"),
        ('"history": []', '"history": ' + "[" * 100_000, "nests deeper"),
        ("}", "", "is broken"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_files_get_one_clear_message(sample, file, old, new, message):
    assert old in case_json(sample)
    file.write_text(case_json(sample).replace(old, new, 1))
    with pytest.raises(UsageError, match=message):
        load_case(file)


def _sum_case(dtype="float32", literal=(1.0,), constant=1, number=1):
    inputs = (Input("x", dtype), Input("n", "int64", "number"))
    tensor = dense_layout([2]), Storage(dtype, 2, Values("literal", literal=literal))
    program = Program(inputs, (make_node("t", "add", "x", constant),), ("t",))
    return Case(program, (unshared_call([tensor, number]),))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (_sum_case("int8", (300,)), "from -128 to 127"),
        (_sum_case("uint8", (-1,)), "from 0 to 255"),
        (_sum_case("int32", (math.nan,)), "whole numbers"),
        (_sum_case("int32", (1.5,)), "whole numbers"),
        (_sum_case("int64", (math.inf,)), "whole numbers"),
        (_sum_case("complex64", (1.0, 2.0, 3.0)), "an imaginary part"),
        (_sum_case("float32", (10**400,)), "fit in int64"),
        (_sum_case(constant=2**63), "fit in int64"),
        (_sum_case(number=2**63), "fit in int64"),
    ],
)
def test_numbers_that_their_dtype_cannot_hold_are_refused(file, case, message):
    save_case(case, file)
    with pytest.raises(UsageError, match=message):
        load_case(file)


@pytest.mark.parametrize(
    ("dtype", "literal"),
    [("int8", (-128, 127.0)), ("int64", (-(2**63), 2**63 - 1)), ("float16", (1e300, True))],
)
def test_literals_at_the_limits_make_tensors(file, dtype, literal):
    save_case(_sum_case(dtype, literal), file)
    assert case_inputs(load_case(file))


@pytest.mark.parametrize("place", ["constant", "number", "literal"])
def test_numbers_that_torch_tells_apart_make_different_cases(place):
    numbers = [1, 1.0, True, 0, 0.0, -0.0, False, math.nan]
    made = [_sum_case(**{place: (n,) if place == "literal" else n}) for n in numbers * 2]
    assert len(set(made)) == len(numbers)


def _paths(data, path=()):
    yield path
    items = (
        data.items()
        if isinstance(data, dict)
        else enumerate(data)
        if isinstance(data, list)
        else ()
    )
    for key, item in items:
        yield from _paths(item, (*path, key))


@settings(max_examples=300)
@given(data=st.data())
def test_any_edit_loads_or_is_refused(sample, file, data):
    stored = [path.read_text() for path in sorted(FORMATS.glob("*/case.json"))]
    document = json.loads(data.draw(st.sampled_from([case_json(sample), *stored])))
    *parents, key = data.draw(st.sampled_from(list(_paths(document))[1:]))
    holder = document
    for step in parents:
        holder = holder[step]
    leaves = st.none() | st.booleans() | st.integers() | st.text(max_size=3)
    holder[key] = data.draw(leaves | st.lists(leaves, max_size=2) | st.just({"float": []}))
    file.write_text(json.dumps(document))
    try:
        outcome = load_case(file).program.outputs
    except UsageError as error:
        outcome = str(file) in str(error)
    assert outcome or holder[key] == []


@pytest.mark.parametrize("spelling", ["Float32", "torch.float32", "TORCH.FLOAT32"])
def test_ops_and_dtypes_in_other_spellings(case_of, file, spelling):
    case = case_of("return x.double().sum(0).float()", x="torch.ones(2)")
    text = case_json(case).replace('"float32"', f'"{spelling}"').replace('"sum"', '"Sum"')
    assert text.count(spelling) == 3
    file.write_text(text)
    assert load_case(file) == case


def test_options_in_other_spellings():
    spelled = Vocabulary().restricted(["Sum", "ADD_"], ["torch.Float32"], ["Channels-Last"])
    assert spelled == Vocabulary().restricted(["sum", "add_"], ["float32"], ["channels-last"])


@pytest.mark.parametrize("place", ["{}", '"history": [{{{}}}]'])
def test_too_many_calls_are_refused_before_any_is_read(file, place):
    calls = '"calls": [' + ", ".join(['"never read"'] * 1001) + "]"
    file.write_text('{"format": 1, ' + place.format(calls) + "}")
    with pytest.raises(UsageError) as refusal:
        load_case(file)
    assert str(refusal.value) == f"{file}: a case needs 1 to 1000 calls, not 1001."


def test_attributes_that_torch_tells_apart_make_different_nodes():
    numbers = [1, 1.0, True, 0.0, -0.0]
    assert len({make_node("t", "op", "x", value=n) for n in numbers * 2}) == len(numbers)


def test_a_case_with_nan_equals_its_copy_in_another_process(case_of):
    case = case_of("return x.clamp_min(1) * float('nan')", x="torch.tensor([float('nan'), 1.0])")
    copy = pickle.loads(pickle.dumps(case))
    assert (copy, hash(copy)) == (case, hash(case))
