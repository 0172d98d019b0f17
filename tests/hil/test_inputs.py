import pytest

from hil.errors import InputError
from hil.inputs import load_inputs


def load(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return load_inputs(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_gives_constants_vectors_and_sorted_points(tmp_path, encoding):
    text = '{"a": 2, "v": [1, 2], "b": [{"t": 1.5, "value": 3}, {"value": -1, "t": 0}]}'
    assert load(tmp_path, "in.JSON", text, encoding) == {
        "a": [(0.0, 2.0)],
        "v": [(0.0, [1.0, 2.0])],
        "b": [(0.0, -1.0), (1.5, 3.0)],
    }


@pytest.mark.parametrize(
    "text",
    [
        "t,a,split[1]\n0,1.5,\n0.009,,2\n2,3,4\n",
        "Plan\r\n\r\nTime (ms);a (V);split[1]\r\n0;1,5;\r\n9;;2\r\n2000;3;4\r\n;;\r\n",
        "split[1]\ta\ttime\n-\tV\ts\n4\t3\t2\n\t1.5\t0\n2\t\t0.009",
    ],
)
def test_csv_holds_a_value_through_empty_cells(tmp_path, text):
    assert load(tmp_path, "in.csv", text) == {
        "a": [(0.0, 1.5), (2.0, 3.0)],
        "split[1]": [(0.009, 2.0), (2.0, 4.0)],
    }


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{"a": NaN}', "a: NaN is not a finite number"),
        ("a.json", '{"a": "1"}', "without quotes"),
        ("a.json", '{"a": []}', "not a finite number"),
        ("a.json", '{"a": 1, "a": 2}', "twice"),
        ("a.json", '{"a": 1,\n}', "not JSON"),
        ("a.json", "[1]", "must map"),
        ("a.json", "{}", "no signal"),
        ("a.json", '{"a": [[0, 1], [1, 2]]}', 'point 1 needs "t" and "value"'),
        ("a.json", '{"a": [{"t": 0, "valeu": 1}]}', 'Did you mean "value"'),
        ("a.json", '{"a": [{"t": -1, "value": 1}]}', "before the start"),
        ("a.json", '{"a": [{"t": 0, "value": 1}, {"t": 1, "value": [1, 2]}]}', "differ in length"),
        ("a.csv", "t,a\n1,0\n1,5\n", "two values"),
        ("a.csv", "x,a\n1,0\n", "time column"),
        ("a.csv", "0,1\n1,0\n", "no header"),
        ("a.csv", "t,a,a\n0,1,2\n", "two columns"),
        ("a.csv", "t,a\n0,n/a\n1,2\n2,3\n", 'a.csv:2: a: "n/a"'),
        ("a.csv", "t,a\n0,1\nsoon,more\n2,3\n", "a.csv:3"),
        ("a.csv", "t,a,b\n0,1,2\n1,1,2\n2,3", "a.csv:4"),
        ("a.csv", "t,a\n", "no rows"),
    ],
)
def test_bad_inputs_are_refused_with_the_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, name, text)
