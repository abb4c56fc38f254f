"""How the tabular estimators read columns: one table, however it is spelt."""

import datetime
import io
import warnings
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastnn import TabularRegressor
from fastnn.estimators.tabular.reading.clock_format import read_clock
from fastnn.estimators.tabular.reading.date_format import DateFormat
from fastnn.estimators.tabular.reading.detection import read_drafts
from fastnn.estimators.tabular.reading.frames import Table
from fastnn.estimators.tabular.reading.number_format import NumberFormat

N_ROWS = 300


def fit(X, y, **options):
    return TabularRegressor(random_state=0, effort=0.25, **options).fit(X, y)


def column(name, values):
    return pd.DataFrame({name: values})


def numbers_read(values, column_type=""):
    (draft,) = read_drafts(Table.of(column("x", values)), {"x": column_type})
    return draft.numbers


def listings(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": (rng.lognormal(7, 1.5, N_ROWS) * rng.choice([1, 1, -1], N_ROWS)).round(2),
            "rooms": rng.integers(1, 7, N_ROWS),
            "town": rng.choice(["Ayr", "Bath", "St Ives"], N_ROWS),
            "sold": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, N_ROWS), "D"),
            "seen": pd.Timestamp("2022-01-01")
            + pd.to_timedelta(rng.integers(0, 10**6, N_ROWS), "min"),
            "opens": pd.to_timedelta(rng.integers(0, 1440, N_ROWS), "min"),
            "garden": rng.random(N_ROWS) < 0.5,
        }
    )
    y = np.arcsinh(frame.price / 1000) + (frame.town == "Bath") + frame.sold.dt.year + frame.garden
    for name in ("price", "town", "sold"):
        frame[name] = frame[name].mask(rng.random(N_ROWS) < 0.05)
    return frame, y.to_numpy()


def each(write):
    return lambda values: values.astype(object).map(write, na_action="ignore").astype(object)


def strftime(pattern):
    return each(lambda moment: moment.strftime(pattern))


def clock(write):
    return each(lambda delta: write(pd.Timestamp(0) + delta))


def swap_marks(text):
    return text.translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "price": [
        each(str),
        each(lambda x: f"{x:,.2f}"),
        each(lambda x: f"${x:,.2f}"),
        each(lambda x: f"({-x:,.2f})" if x < 0 else f" {x:,.2f} "),
        each(lambda x: swap_marks(f"{x:.2f}")),
        each(lambda x: swap_marks(f"{x:,.2f} €")),
        each(lambda x: f"{x:_.2f}".replace("_", "\xa0").replace(".", ",")),
        lambda values: values.astype("Float64"),
        lambda values: each(str)(values).fillna("N/A"),
    ],
    "rooms": [each(str), each(float), each("{:02d}".format), lambda v: v.astype("UInt8")],
    "town": [
        each(str.upper),
        each(lambda town: f" {town.lower()}  "),
        lambda values: values.astype("category"),
        lambda values: values.fillna(""),
    ],
    "sold": [
        *map(strftime, ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%m-%y"]),
        *map(strftime, ["%y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y"]),
        each(lambda moment: moment.date()),
        lambda values: values.astype("M8[ns]"),
        lambda values: values.dt.to_period("D"),
    ],
    "seen": [
        *map(strftime, ["%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%c"]),
        lambda values: values.astype("M8[s]"),
    ],
    "opens": [
        each(str),
        clock(lambda moment: moment.time()),
        clock(lambda moment: moment.strftime("%H:%M")),
        clock(lambda moment: moment.strftime("%I:%M %p")),
    ],
    "garden": [each(str), each(int), each(lambda flag: str(flag).upper())],
}


def as_records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def without_periods(frame):
    periods = [name for name in frame if isinstance(frame[name].dtype, pd.PeriodDtype)]
    return frame.assign(**{name: frame[name].dt.to_timestamp() for name in periods})


CONTAINERS = [
    lambda frame: frame,
    lambda frame: pa.Table.from_pandas(without_periods(frame)),
    lambda frame: pl.from_pandas(without_periods(frame)),
    lambda frame: pd.read_csv(io.StringIO(frame.to_csv(index=False))),
    as_records,
]


def respelt(frame, seed):
    """Over the seeds, every spelling of every column gets its turn."""
    return frame.assign(
        **{name: ways[seed % len(ways)](frame[name]) for name, ways in SPELLINGS.items()}
    )


@pytest.fixture(scope="module")
def clean_model():
    return fit(*listings(0))


@pytest.mark.parametrize("seed", range(15))
def test_any_spelling_trains_the_same_model(clean_model, seed):
    X, y = listings(0)
    contain = CONTAINERS[seed % len(CONTAINERS)]
    model = fit(contain(respelt(X, seed)), y)
    new, _ = listings(1)
    expected = clean_model.predict(new)
    np.testing.assert_allclose(model.predict(contain(respelt(new, seed))), expected, atol=1e-4)
    np.testing.assert_allclose(model.predict(new), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(14))
def test_another_spelling_predicts_the_same_or_is_refused_by_name(clean_model, seed):
    X = listings(1)[0][:25]
    expected, spelt = clean_model.predict(X), respelt(X, seed)
    n_read = 0
    for name in SPELLINGS:
        changed = X.assign(**{name: spelt[name]})
        batches = [(contain(changed), expected) for contain in CONTAINERS]
        for batch, right in [*batches, *zip(as_records(changed), expected, strict=True)]:
            try:
                predicted = clean_model.predict(batch)
            except ValueError as error:
                assert name in ("sold", "seen") and repr(name) in str(error)
            else:
                n_read += 1
                np.testing.assert_allclose(predicted, right, atol=1e-4)
    assert n_read >= 5 * 30


# Numbers


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,234", "5,5"], [1.234, 5.5]),
        (["1,234", "5.5"], [1234, 5.5]),
        (["1.234", "5,5"], [1234, 5.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1.234", "1.000.000"], [1234, 1e6]),
        (["1,200", "950"], [1200, 950]),
        (["45,000", "120,500"], [45000, 120500]),
        (["12,34,567.5", "1'000.25"], [1234567.5, 1000.25]),
        (["-$5", "$-6", "\N{MINUS SIGN}7", "(8)"], [-5, -6, -7, -8]),
        (["5.5-", "\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH FULL STOP}5"], [-5.5, 1.5]),
        (["EUR 1,257E-01", "EUR 3"], [0.1257, 3]),
        (["5%", "7,5 %"], [5, 7.5]),
        (["12 kg", "1,5e3 KG"], [12, 1500]),
        (["$(1,200.50)", "$ (3)", "\N{EN DASH}$4"], [-1200.5, -3, -4]),
        (["R$ 1.200,50", "R$ 3"], [1200.5, 3]),
        (["1 month", "2 months"], [1, 2]),
        (["70 m²", "80.5 m2"], [70, 80.5]),
        (["-3°C", "5 °C"], [-3, 5]),
        (["50 km/h"], [50]),
        (["5 (kg)"], [None]),
        (["1_000", "1,2,3", "."], [None, None, None]),
    ],
)
def test_numbers_as_text(texts, numbers):
    assert list(map(NumberFormat.fit(texts).parse, texts)) == numbers


def test_a_mark_that_nothing_settles_is_refused():
    X, y = column("sum", ["950", "1.200", "3.400"] * 10), [0, 1, 2] * 10
    with pytest.raises(ValueError, match=r"'sum'.*'1\.200'.*decimal_comma"):
        fit(X, y)
    model = fit(X, y, column_types={"sum": "decimal_comma"})
    assert model.predict({"sum": 1200}) == model.predict({"sum": "1.200"})
    with pytest.raises(ValueError, match=r"'sum' has '1,200'"):
        fit(column("sum", [0.5, 1.5, 2.5] * 10), y).predict({"sum": "1,200"})
    with pytest.raises(ValueError, match=r"'sum' has 1\.2.*decimal_comma"):
        fit(column("sum", ["1,100", "1,200", "1,300"] * 10), y).predict({"sum": 1.2})


def test_words_among_numbers_have_effects_of_their_own():
    rng = np.random.default_rng(0)
    y = rng.uniform(0, 100, 600)
    dose = [f"{value:.1f}" if value > 20 else "<20" for value in y]
    dose[:40], y[:20], y[20:40] = ["refused"] * 20 + [None] * 20, 150, -50
    model = TabularRegressor(random_state=0).fit(column("dose", dose), y)
    predicted = model.predict(column("dose", ["<20", "Refused", "n/a", "60"]))
    np.testing.assert_allclose(predicted, [10, 150, -50, 60], atol=6)
    for unseen in ("<10", "lost", "5%", datetime.date(2020, 1, 1)):
        with pytest.raises(ValueError, match="'dose' held numbers"):
            model.predict(column("dose", ["60", unseen]))


@pytest.mark.parametrize("spell", [int, "{:05d}".format])
def test_whole_numbers_are_codes_only_if_neighbours_are_unrelated(spell):
    rng = np.random.default_rng(0)
    codes, effects = rng.choice(99999, 200, replace=False), rng.normal(size=200)
    place, age = rng.integers(200, size=2000), rng.integers(18, 90, 2000)
    X = pd.DataFrame({"zip": list(map(spell, codes[place])), "age": list(map(spell, age))})
    y = effects[place] + age / 30 + rng.normal(0, 0.2, 2000)
    model = fit(X[:1500], y[:1500])
    assert model.columns_ == {"zip": "number and category: 200 values", "age": "number"}
    assert model.score(X[1500:], y[1500:]) > 0.85


# Dates and times


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("12:30 am", 1800),
        ("2 P.M.", 50400),
        ("25:00:01.5", 90001.5),
        ("-0:30", -1800),
        ("-1 days +23:00:00", -3600),
        ("1 day, 0:00:02", 86402),
        ("2.30 pm", 52200),
        ("14h30", 52200),
        ("2h 5min", 7500),
        ("P1DT1H0.5S", 90000.5),
        ("PT5M", 300),
        ("P5M", None),
        ("90", None),
        ("12:61", None),
        ("Graham", None),
    ],
)
def test_clock_times(text, seconds):
    assert read_clock(text) == seconds


@pytest.mark.parametrize(
    "text",
    ["May", "May 5", "1.2.3", "31/02/2020", "Room 2020", "3/4", "12-3456", "10:30", 1601011200000],
)
def test_what_is_no_date(text):
    assert DateFormat("day_first").parse(text) is None


@pytest.mark.parametrize(
    ("pattern", "step"),
    [
        *(
            (day, "3D")
            for day in ["%Y%m%d", "%d %m %Y", "%d.%m.%Y.", "%Y. %m. %d.", "%Y年%m月%d日"]
        ),
        *((month, "MS") for month in ["%b-%y", "%m-%Y"]),
        *((quarter, "QS") for quarter in ["%YQ{quarter}", "Q{quarter} %Y"]),
        ("%d%b%Y:%H:%M:%S", "1000min"),
        ("%H:%M %d/%m/%Y", "1000min"),
        ("%m/%d/%Y - %H:%M", "1000min"),
        ("%Y%m%d%H%M%S", "1000min"),
    ],
)
def test_rarer_spellings_of_dates(pattern, step):
    moments = pd.date_range("2020-01-01", periods=40, freq=step)
    texts = [moment.strftime(pattern.format(quarter=moment.quarter)) for moment in moments]
    np.testing.assert_array_equal(numbers_read(texts), numbers_read(moments))


def test_times_are_found_in_other_dtypes_and_units():
    days = pd.date_range("2020-01-01", periods=40)
    np.testing.assert_array_equal(numbers_read(pd.Categorical(days)), numbers_read(days))
    assert numbers_read([20200101, None], "date")[0] == numbers_read(days)[0]
    assert numbers_read(["1h 30m", "2h 5m", "45m"]).tolist() == [5400, 7500, 2700]
    assert numbers_read([f"{metres} m" for metres in range(20)]).tolist() == list(range(20))


def test_day_against_month_is_never_guessed():
    months = pd.date_range("2015-01-01", periods=60, freq="MS")
    X, y = column("due", months.strftime("%d/%m/%Y")), np.arange(60.0)
    with pytest.raises(ValueError, match=r"'due'.*do not settle.*day_first"):
        fit(X, y)
    with pytest.raises(ValueError, match=r"'due'.*disagree"):
        fit(column("due", ["13/01/2020", "01/13/2020"]), [0, 1])
    model = fit(X, y, column_types={"due": "day_first"})
    np.testing.assert_array_equal(model.predict(X), model.predict(column("due", months)))

    dotted = fit(column("due", ["13.01.2020", "01.02.2020"] * 15), y[:30])
    for other in ("01/02/2020", "01.13.2020"):
        with pytest.raises(ValueError, match=f"'due' has '{other}'"):
            dotted.predict({"due": other})


@pytest.mark.parametrize("as_text", [False, True])
def test_times_follow_the_local_clock(as_text):
    hours = pd.to_timedelta(np.random.default_rng(0).integers(0, 365 * 24, 1500), "h")
    times = pd.Series(pd.Timestamp("2023-01-01", tz="UTC") + hours).dt.tz_convert("Europe/Paris")
    X = column("at", times.astype(str) if as_text else times)
    model = TabularRegressor(random_state=0).fit(X, times.dt.hour >= 9)
    paris = zoneinfo.ZoneInfo("Europe/Paris")
    new = [
        datetime.datetime(2023, month, 6, hour, tzinfo=paris) for month in (1, 7) for hour in (8, 9)
    ]
    expected = model.predict(column("at", new))
    np.testing.assert_allclose(expected, [0, 1, 0, 1], atol=0.25)
    for same in (pl.DataFrame({"at": new}), [{"at": str(moment)} for moment in new]):
        np.testing.assert_array_equal(model.predict(same), expected)

    in_tokyo = column("at", pd.Series(new).dt.tz_convert("Asia/Tokyo"))
    if as_text:  # offsets do not say which zone's clock to follow
        with pytest.raises(ValueError, match=r"'at'.*no such offset"):
            model.predict(in_tokyo)
    else:
        np.testing.assert_array_equal(model.predict(in_tokyo), expected)
    for naive in ({"at": "2023-01-06 09:00"}, column("at", pd.to_datetime(["2023-01-06"]))):
        with pytest.raises(ValueError, match=r"'at'.*had a zone"):
            model.predict(naive)


def test_zoned_times_are_not_taken_for_naive_ones(clean_model):
    X, _ = listings(1)
    with pytest.raises(ValueError, match=r"'seen'.*had no time zone"):
        clean_model.predict(X.assign(seen=X.seen.dt.tz_localize("UTC")))
    with pytest.raises(ValueError, match=r"'at'.*mixes"):
        fit(column("at", ["2020-01-01 10:00Z", "2020-01-01 11:00"]), [0, 1])


# Categories


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ([2**60 + 1, 2**60 + 2], pd.array([2**60 + 1, 2**60 + 2, None], "Int64")),
        ([2**60 + 1, 2**60 + 2], [str(2**60 + 1), str(2**60 + 2)]),
        (np.float32([0.1, 0.2]), np.float32([0.1, 0.2]).astype(float)),
        (np.array(["2020-01-01", "2020-01-02"], "M8[s]"), ["2020-01-01", "2020-01-02 00:00"]),
        (np.array([1, 2], "m8[s]"), np.array([10**9, 2 * 10**9], "m8[ns]")),
        (["Straße", "Café"], ["STRASSE", "cafe\N{COMBINING ACUTE ACCENT} "]),
        (["n/a", "b"], [None, "b"]),
        (["a", "A"], ["a", "A"]),
        (["NA", None], ["NA", None]),
    ],
)
def test_categories_go_by_value(trained, given):
    model = fit(column("kind", pd.Categorical(list(trained) * 25)), [1, 0] * 25)
    np.testing.assert_allclose(model.predict(column("kind", given))[:2], [1, 0], atol=0.2)


@pytest.mark.parametrize("gaps", [[], [None]])
def test_long_integers_that_floats_would_merge_are_categories(gaps):
    X = column("id", pd.array([2**60 + 1, 2**60 + 2] * 25 + gaps, "Int64"))
    model = fit(X, [1, 0] * 25 + [0] * len(gaps))
    np.testing.assert_allclose(model.predict(X[:2]), [1, 0], atol=0.2)


def test_a_stray_spelling_in_training_joins_its_category():
    towns = ["Ayr", "Bath"] * 50 + ["bath "]
    model = fit(column("town", towns), [0, 1] * 50 + [1])
    assert model.columns_["town"] == "category: 2 values"


# The report, and overriding it


def test_columns_say_how_they_were_read():
    X, y = listings(0)
    X = respelt(X, 5).assign(same=1, note=[f"note {n}" for n in range(N_ROWS)], secret=y)
    with pytest.warns(UserWarning, match=r"the columns \['note'\] are left out"):
        model = fit(X, y, column_types={"rooms": "category", "secret": "ignore"})
    assert repr(model.columns_).splitlines() == [
        "column  read as",
        "price   number: decimal comma, in €",
        "rooms   category: 6 values",
        "town    category: 4 values",
        "sold    date: day first",
        "seen    date",
        "opens   clock: in seconds",
        "garden  number",
        "same    left out: it is constant",
        "note    left out: its values hardly ever repeat, as with identifiers and free text",
        "secret  left out: as column_types asks",
    ]
    used = X.drop(columns=["same", "note", "secret"])
    np.testing.assert_array_equal(model.predict(used), model.predict(X))
    with warnings.catch_warnings(action="error"):
        fit(X, y, column_types={"note": "ignore"})


@pytest.mark.parametrize("common", ["see above", None])
def test_a_few_repeats_do_not_hide_that_a_column_is_unread(common):
    X = column("note", [f"note {n}" for n in range(90)] + [common] * 10)
    with pytest.warns(UserWarning, match=r"\['note'\]"):
        model = fit(X, np.arange(100))
    assert "too rare" in model.columns_["note"]
    with warnings.catch_warnings(action="error"):
        fit(X, np.arange(100), column_types={"note": "category"})


@pytest.mark.parametrize(
    ("column_types", "message"),
    [
        ({"twon": "category"}, r"lacks: \['twon'\]"),
        ({"town": "text"}, r"column_types\['town'\]"),
        ({"town": "date"}, "'town': no value can be read as 'date'"),
        (["town"], "must be a dictionary"),
    ],
)
def test_bad_column_types_are_named(column_types, message):
    with pytest.raises(ValueError, match=message):
        fit(*listings(0), column_types=column_types)


def test_dictionaries_are_rows(clean_model):
    X = listings(1)[0][:3]
    expected, rows = clean_model.predict(X), as_records(X)
    np.testing.assert_allclose(
        clean_model.predict(rows[0] | {"extra": []}), expected[:1], atol=1e-4
    )
    np.testing.assert_array_equal(clean_model.predict(X.to_dict("list")), expected)
    del rows[1]["rooms"]
    for lacking in (rows, rows[1]):
        with pytest.raises(ValueError, match=r"lacks .*'rooms'"):
            clean_model.predict(lacking)


def test_a_key_that_the_first_row_lacks_is_not_dropped():
    rows = [{"area": 50}, {"area": 60, "town": "Bath"}]
    with pytest.raises(ValueError, match="lacks the column 'town'"):
        fit(rows, [1, 2])


def test_keys_and_record_batches_never_go_by_position():
    X = np.random.default_rng(0).normal(size=(50, 2))
    unnamed = fit(X, X[:, 0])
    assert unnamed.predict({1: 0.0, 0: 2.0}) == unnamed.predict([[2.0, 0.0]])
    with pytest.raises(ValueError, match=r"lacks columns .*\['0', '1'\]"):
        unnamed.predict({"b": 0.0, "a": 2.0})
    named = fit(pd.DataFrame(X, columns=["a", "b"]), X[:, 0])
    assert named.predict(pa.record_batch({"b": [0.0], "a": [2.0]})) == named.predict([[2.0, 0.0]])
