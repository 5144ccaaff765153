import json

import pytest

from sparkwide import Job, JobError, load_job
from sparkwide.config.loading import parse_job, parse_value
from sparkwide.config.reference import json_schema, reference_page
from tests.paths import ROOT

SMALLEST = """
workdir = "work/${date}"
[vars]
date = 2024-05-01
[input]
path = "clicks.csv"
where = "site = '${site}'"
[label]
column = "click"
[[features]]
columns = ["site"]
"""


def parse(text=SMALLEST, site="a", **settings):
    return parse_job(text.encode(), "job.toml", {k.replace("__", "."): v for k, v in settings.items()}, {"site": site})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train__epoch": 3}, "train: unknown key 'epoch'. Did you mean 'epochs'?"),
        ({"features__0__encoding": "one-hot"}, "features[0].encoding: should be 'onehot'"),
        ({"features__0__edges": [1]}, 'edges does not apply to encoding = "hash"'),
        ({"features__3__use": "wide"}, "Cannot set features.3.use"),
        ({"split__valid": 0.5, "split__test": 0.5}, "leave no rows for training"),
        ({"split__valid": "a.csv"}, 'does not suit by = "hash"'),
        ({"input__table": "clicks"}, "only one of path and table"),
        ({"label": {}}, "label.column is missing"),
        ({"optimizer__wide__schedule": "cosine"}, "FTRL sets each weight's rate itself"),
        ({"optimizer__wide__learning_rate": 0}, "greater than 0"),
        ({"optimizer__wide__lr_power": 0.5}, "less than or equal to 0"),
        ({"optimizer__layers__l1": 1}, "l1 does not apply to adam"),
        ({"workdir": "${nowhere}"}, "Pass --var nowhere="),
    ],
)
def test_a_mistake_is_named_with_its_place(settings, message):
    with pytest.raises(JobError) as error:
        parse(**settings)
    assert message in str(error.value)


def test_the_date_fills_the_workdir_and_orders_models():
    assert (parse().workdir, parse().as_of) == ("work/2024-05-01", "2024-05-01")


@pytest.mark.parametrize("text", ["o'brien", 'a"\n[label]\ncolumn = "x', "\\' or 1=1 --", "${env:HOME}"])
def test_a_variable_stays_text_in_the_file_and_in_sql(spark, text):
    job = parse(site=text)
    assert job.label.column == "click"
    rows = spark.createDataFrame([(text,), ("other",)], "site string")
    assert [row.site for row in rows.where(job.input.where).collect()] == [text]


def test_a_variable_outside_quotes_cannot_become_sql():
    with pytest.raises(JobError, match="not one name or number"):
        parse(site="1 or true", input__where="n = ${site}")


@pytest.mark.parametrize(("text", "value"), [("3", 3), ("[1, 2]", [1, 2]), ("a/b", "a/b"), ("1\nb = 2", "1\nb = 2")])
def test_set_takes_toml_or_else_text(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_file_may_come_from_a_windows_editor(encoding):
    assert parse_job(SMALLEST.replace("\n", "\r\n").encode(encoding), "job.toml", {}, {"site": "a"}) == parse()


def test_keys_amend_a_parts_optimizer_and_a_type_starts_afresh():
    assert parse(optimizer__wide__l1=2).optimizer.wide.gradient == "sum"
    plain = parse(optimizer__wide__type="ftrl").optimizer.wide
    assert (plain.learning_rate, plain.initial_accum, plain.l2, plain.gradient) == (0.001, 0.1, 0, "mean")
    assert parse(optimizer__layers__type="adagrad").optimizer.embeddings.type == "adagrad"


@pytest.mark.parametrize("file", sorted((ROOT / "conf").glob("*.toml")), ids=lambda file: file.stem)
def test_every_job_file_loads_and_survives_a_round_trip(file):
    job = load_job(file, variables={"date": "2013-01-02", "tomorrow": "2013-01-03", "flights": "flights.csv"})
    assert Job.of(**job.settings()) == job


def test_the_reference_and_the_schema_are_current():
    assert (ROOT / "docs/job-file.md").read_text() == reference_page()
    assert json.loads((ROOT / "docs/job.schema.json").read_text()) == json_schema()


def test_a_mistake_in_the_only_feature_is_the_only_one_told():
    with pytest.raises(JobError) as error:
        parse(features__0__encoding="one-hot")
    assert len(str(error.value).splitlines()) == 1
    with pytest.raises(JobError, match="a cross takes two or more columns"):
        parse(features=[{"cross": [["a", "b"], ["c"]]}])


def test_predictions_follow_the_workdir_unless_the_job_says_where_they_go():
    job = parse(SMALLEST + "[score]\n")
    assert (job.score.path, job.settings()["score"]) == ("work/2024-05-01/predictions", {})
    assert Job.of(**job.settings()) == job
    for moved in (
        Job.of(**job.settings() | {"workdir": "s3a://b/2/"}),
        Job(workdir="s3a://b/2", label=job.label, features=job.features, score=job.score),
        job.model_copy(update={"workdir": "s3a://b/2"}),
    ):
        assert moved.score.path == "s3a://b/2/predictions"
    assert parse(score__path="out").model_copy(update={"workdir": "other"}).score.path == "out"
    assert parse(score__table="t").score.path is None
    with pytest.raises(JobError, match="either table or path"):
        parse(score__table="t", score__path="out")
