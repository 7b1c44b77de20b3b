from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from confluent_kafka import Message
from hypothesis import given
from hypothesis import strategies as st

from feedline.agents import Record, State, agent
from feedline.errors import ConfigError, Fatal
from feedline.filters import Filter
from feedline.filters.judge import Judge
from feedline.processors.plan import Input, plan
from feedline.processors.settings import Rules
from feedline.processors.steps import Function, Sieve, Target
from tests.processors.topics import HEADER, ITEM, encode, message

TARGET = Target("out", 1, 1000, lambda size: f"{size} is too large", HEADER)
HIGH, LOW = {"n": 1, "level": "high"}, {"n": 1, "level": "low"}


def sieve(table=False, **settings):
    rules = Rules(input="in", **settings)
    step = Sieve(rules, plan(rules, [Input("in", 1, table, [ITEM])]))
    step.learn(HEADER, ITEM)
    return step


def passed(step, *pairs):
    outcome = step.process([message(*pair) for pair in pairs], TARGET)
    assert not outcome.rejected
    return [(key.decode(), value) for _, value, key, *_ in outcome.records]


def test_a_story_judged_high_only_later_is_told_once():
    step = sieve(filter="level == 'high'", dedupe="id")
    assert passed(step, ("a", LOW), ("a", HIGH), ("a", HIGH | {"n": 2})) == [("a", encode(HIGH))]


def test_change_passes_a_change_back():
    history = [("a", HIGH), ("a", HIGH), ("a", LOW), ("a", HIGH)]
    assert passed(sieve(dedupe="change"), *history) == [("a", encode(row)) for row in (HIGH, LOW, HIGH)]


@pytest.mark.parametrize("rule", ["id", "change"])
def test_a_deletion_passes_and_clears_its_key(rule):
    assert passed(sieve(dedupe=rule), ("a", HIGH), ("a", None), ("a", HIGH)) == [
        ("a", encode(HIGH)),
        ("a", None),
        ("a", encode(HIGH)),
    ]


def test_a_topic_that_declares_no_rule_is_not_deduped():
    assert len(passed(sieve(), ("a", HIGH), ("a", HIGH))) == 2


ROWS = st.fixed_dictionaries({"n": st.integers(0, 200), "level": st.sampled_from(["high", "low", None])})


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.none() | ROWS)), st.sampled_from(["change", "off"]))
def test_the_output_table_is_the_filter_applied_to_the_input_table(history, rule):
    output = passed(sieve(table=True, filter="level == 'high'", dedupe=rule), *history)
    wanted = {key: encode(row) for key, row in dict(history).items() if row and row["level"] == "high"}
    assert {key: value for key, value in dict(output).items() if value} == wanted


@pytest.mark.parametrize("millis", [-1, 0, 1_798_900_000_000_000])
def test_dedupe_holds_for_any_timestamp(millis):
    assert len(passed(sieve(dedupe="id"), ("a", HIGH, millis), ("a", HIGH, millis))) == 1


def test_a_schema_with_a_sloppy_default_is_read():
    sloppy = ITEM | {"fields": [{"name": "n", "type": "long", "default": "0"}]}
    assert Judge(Filter("n == 1"), sloppy).matches(encode(HIGH), Message())


def test_a_table_does_not_delete_what_it_never_had():
    assert passed(sieve(table=True, filter="level == 'high'"), ("a", LOW)) == []


@given(st.lists(ROWS, max_size=120), st.sampled_from(["level == 'high'", "n > 5", "level != 'low' and n < 100"]))
def test_remembered_verdicts_are_the_filters_own(rows, text):
    condition = Filter(text)
    judge = Judge(condition, ITEM)
    verdicts = [judge.matches(encode(row), Message()) for row in rows * 2]
    assert verdicts == [condition.matches(row, 0) for row in rows * 2]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (("a", b"{}"), "not Avro"),
        (("a", b""), "not Avro"),
        (("a", b"\0\0\0\0\x09\x02"), "not Avro"),
        (("a", HEADER + b"\x02\x02\x40hi"), "does not match its schema"),
        ((None, HIGH), "no key"),
        (("a", HIGH | {"level": "x" * 2000}), "too large"),
    ],
)
def test_what_cannot_be_read_is_rejected_and_does_not_use_up_its_key(bad, reason):
    outcome = sieve(filter="level is not None", dedupe="id").process([message(*bad), message("a", HIGH)], TARGET)
    assert [reason in why for _, why in outcome.rejected] == [True]
    assert [record[1] for record in outcome.records] == [encode(HIGH)]


def test_a_column_that_is_never_filled_is_trouble_until_it_is():
    step = sieve(filter="level == 'high'")
    passed(step, *[("a", {"n": n, "level": None}) for n in range(200)])
    assert "level" in step.troubles()[0]
    passed(step, ("a", LOW))
    assert step.troubles() == []


OTHER = ITEM | {"feedline_ids": "x"}


@pytest.mark.parametrize(
    ("second", "difference"),
    [
        (Input("b", 2, False, [OTHER]), "partition counts"),
        (Input("b", 1, True, [OTHER]), "kinds"),
        (Input("b", 1, False, [OTHER | {"name": "Story"}]), "schemas"),
        (Input("b", 1, False, [OTHER | {"fields": [{"name": "n", "type": "string"}]}]), "types of n"),
        (Input("b", 1, False, [OTHER | {"feedline_ids": "y"}]), "ids"),
        (Input("b", 1, False, [OTHER | {"feedline_dedupe": "id"}]), "dedupe rules"),
    ],
)
def test_inputs_that_do_not_fit_are_refused_by_name(second, difference):
    with pytest.raises(ConfigError, match=rf"a \(.*\) and b \(.*\) have different {difference}"):
        plan(Rules(input=["a", "b"]), [Input("a", 1, False, [OTHER]), second])


def test_foreign_inputs_share_ids_only_if_the_file_says_so():
    inputs = [Input(name, 1, False, [ITEM]) for name in "ab"]
    with pytest.raises(ConfigError, match="same_ids"):
        plan(Rules(input=["a", "b"]), inputs)
    assert plan(Rules(input=["a", "b"], same_ids=True, dedupe="id"), inputs).dedupe == "id"


def test_a_misspelt_column_gets_a_suggestion():
    with pytest.raises(ConfigError, match=r"(?s)levle.*level"):
        sieve(filter="levle == 'high'")


@dataclass
class Count:
    total: int
    at: datetime | None = None
    times: list[datetime] | None = None


@agent(input=["a", "b"], output=Count)
def counter(record: Record, state: State[int]):
    state.value = (state.value or 0) + 100 // record.value["n"]
    yield record.key, Count(state.value)


def function(declared):
    step = Function(declared, {name: Input(name, 1, False, [ITEM]) for name in "ab"})
    step.learn(HEADER, ITEM)
    return step


def test_an_agent_is_tested_without_kafka():
    records = [Record("a", key, {"n": 100}) for key in "xyx"]
    assert counter.test(records) == [("x", Count(1)), ("y", Count(1)), ("x", Count(2))]
    records = [Record(topic, "x", {"n": 100}) for topic in ("a.one", "b", "a.two")]
    assert [count.total for _, count in counter.test(records)] == [1, 1, 2]


def test_an_agents_window_is_written_as_in_a_file():
    assert agent(input="a", output=Count, window="forever")(counter.function).window is None
    with pytest.raises(ValueError, match="longer than zero"):
        agent(input="a", output=Count, window="0s")(counter.function)


def test_equal_keys_from_two_providers_have_their_own_state():
    outputs = passed(function(counter), ("k", HIGH, 1, "a"), ("k", HIGH, 1, "b"), ("k", HIGH, 1, "a"))
    assert outputs == [("k", HEADER + counter.output.encode(Count(total))) for total in (100, 100, 200)]


def test_an_exception_in_an_agent_names_the_record():
    with pytest.raises(Fatal, match=r"ZeroDivisionError.*key 'k' \(a, partition 0, offset 0\)"):
        passed(function(counter), ("k", {"n": 0}, 1, "a"))


@pytest.mark.parametrize(
    ("output", "state"),
    [
        (("k", Count("1")), None),
        (("k", Count(1.5)), None),
        (("k", Count(True)), None),
        (("k", Count(1, datetime(2027, 1, 1))), None),  # noqa: DTZ001
        (("k", Count(1, None, [datetime(2027, 1, 1)])), None),  # noqa: DTZ001
        (("k", {"total": 1}), None),
        ((1, Count(1)), None),
        (Count(1), None),
        (("k", Count(1)), {1: "a key that JSON would make text"}),
        (("k", Count(1)), datetime(2027, 1, 1, tzinfo=UTC)),
        (("k", Count(1)), "x" * 500_000),
    ],
    ids=range(11),
)
def test_an_output_or_state_that_would_be_stored_wrongly_is_refused(output, state):
    @agent(input="a", output=Count)
    def wrong(record, remembered):
        remembered.value = state
        yield output

    with pytest.raises((TypeError, ValueError)):
        wrong.test([Record("a", "k", {})])


def test_a_column_of_no_avro_type_is_named():
    @dataclass
    class Odd:
        extra: dict

    with pytest.raises(ConfigError, match=r"Odd\.extra"):
        agent(input="a", output=Odd)(lambda record: None)
