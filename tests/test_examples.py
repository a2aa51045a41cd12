import csv
import io
import json
import os
import re
import subprocess
import sys
import unicodedata
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("tqdm")
pytest.importorskip("matplotlib")

import common
import daily_rentals
import pronounce
import readers
import tokens

EXAMPLES = Path(common.__file__).parent


def run(script, *arguments, typed=None):
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    command = [sys.executable, EXAMPLES / f"{script}.py", *arguments]
    done = subprocess.run(command, input=typed, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done.stdout


def scores(printed):
    rows = re.findall(r"^  ([a-z].*?) +([\d.]+)$", printed.split("held-out")[1], re.MULTILINE)
    return {method: float(score) for method, score in rows}


@pytest.fixture
def plot(tmp_path):
    """The option, whose picture must exist when the test ends."""
    yield f"--plot={tmp_path / 'plot.png'}"
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_surnames_are_learnt_as_well_as_with_nn_rnn(public_data, torch, plot):
    printed = run("surnames", "--data", public_data / "names", plot)
    ours, theirs = scores(printed), scores(run("surnames", "--data", public_data, "--nn-rnn"))
    assert ours["fastrnn"] >= 0.45
    assert ours["fastrnn"] == pytest.approx(theirs["nn.RNN"], abs=0.02)
    assert ours["naive Bayes"] >= 0.45
    assert ours["commonest language"] == pytest.approx(1 / 18, abs=1e-3)
    assert re.search(r"whole run: [\d.]+ s", printed)


def test_vowels_are_restored_as_well_as_with_nn_gru(public_data, torch, plot):
    printed = run("vowels", "--data", public_data / "names", plot)
    ours, theirs = scores(printed), scores(run("vowels", "--data", public_data, "--nn-gru"))
    assert ours["fastrnn"] >= 0.105
    assert ours["commonest vowels"] >= 0.105
    assert ours["fastrnn"] == pytest.approx(theirs["nn.GRU"], abs=0.02)
    assert re.search(r"training: [\d.]+ s", printed)
    rows = re.findall(r"^(\S+) +\S+ +\S+ +(.+, .+)$", printed.split("samples")[1], re.MULTILINE)
    samples = [(clue, name) for clue, names in rows for name in names.split(", ")]
    assert len(set(samples)) > len(rows) >= 6
    assert np.mean([re.sub("[aeiou]", "", name) == clue for clue, name in samples]) >= 0.8


def test_daily_rentals_beat_yesterday_and_repeat(public_data, plot):
    printed = run("daily_rentals", "--data", public_data / "bike_sharing" / "day.csv")
    assert scores(printed)["fastrnn"] < scores(printed)["same as yesterday"]
    assert run("daily_rentals", "--data", public_data, plot).startswith(printed)


def test_sentiment_is_learnt_and_followed_word_by_word(public_data, torch, plot):
    typed = "Great, but zzz awful terrible!\n?!\n"
    printed = run("sentiment", "--data", public_data / "sentiment", "--ask", plot, typed=typed)
    assert scores(printed)["fastrnn"] >= 0.75
    assert scores(printed)["naive Bayes"] >= 0.75
    after = {word: float(p) for p, word in re.findall(r"([\d.]+)  (.+)", printed.split("Type")[1])}
    assert list(after) == ["great", "but", "zzz (unknown)", "awful", "terrible"]
    assert after["great"] > 0.5 > after["terrible"]
    assert printed.endswith("that has no words\n")


def test_hourly_rentals_beat_the_hour_before(public_data, torch, plot):
    printed = run("hourly_rentals", "--data", public_data / "bike_sharing", plot)
    assert "76 of 731 days lack hours" in printed
    assert scores(printed)["fastrnn"] < scores(printed)["same as the hour before"]


def test_the_published_pronunciation(public_data, plot):
    symbols = json.loads((public_data / "g2p_en" / "vocab.json").read_text())
    assert [symbols["graphemes"], symbols["phonemes"]] == [pronounce.LETTERS, pronounce.PHONEMES]
    [(word, phonemes)] = symbols["published_example"].items()
    expected = f"{word}: {' '.join(phonemes)}"
    assert run("pronounce", "--data", public_data / "g2p_en") == f"{expected}\n"
    among_others = run("pronounce", "--data", public_data, plot, "cat", word, word * 2)
    assert among_others.splitlines()[:2] == ["cat: K AE1 T", expected]


def test_the_public_files_are_read_whole(public_data):
    assert len(readers.read_reviews(public_data)) == 3000
    languages, rows = readers.read_surnames(public_data)
    assert (len(languages), len(rows)) == (18, 20_050)
    assert len(readers.read_rentals(public_data, "hour.csv", ["hr"])["hr"]) == 17_379


def test_the_daily_gradient_predicts_the_change_in_loss():
    generator = np.random.default_rng(0)
    model = daily_rentals.Forecaster(0.0, generator)  # Some forecasts are cut off at zero.
    x, target = generator.normal(size=(5, 200, 3)), generator.uniform(size=200)
    for array, gradient in zip(model.arrays, model.gradients(x, target)[1], strict=True):
        before, step = model.gradients(x, target)[0], 1e-3 * gradient / np.linalg.norm(gradient)
        array += step
        change = model.gradients(x, target)[0] - before
        array -= step
        assert change == pytest.approx((step * gradient).sum(), rel=0.1)


def test_naive_bayes_ignores_class_sizes_padding_and_unseen_tokens():
    training, labels = ["ab"] * 9 + ["bc"], np.array([0] * 9 + [1])
    assert list(tokens.naive_bayes(training, labels, ["azzzzzz", "a", "bc"], 0.1)) == [0, 0, 1]


def test_counting_fills_a_gap_from_its_widest_known_surroundings(torch):
    from vowels import fill_by_counting

    names = ["bab", "babs", "bob", "obit"]
    assert fill_by_counting(names, ["bt", "bbs", "zz"]) == ["obit", "babs", "zz"]


def test_the_speller_attends_to_no_padding(torch):
    from vowels import END, Speller, likeliest

    torch.manual_seed(0)
    model = Speller(tokens.Dictionary(["bcd" + END]), torch.nn.GRU, torch.nn.GRUCell)
    _, alone, _ = model(["b"], 3, likeliest)
    _, padded, attention = model(["b", "dcbd", ""], 3, likeliest)
    torch.testing.assert_close(padded[:1], alone)
    assert (attention > 0).sum(2).tolist() == [[2] * 3, [5] * 3, [1] * 3]


def test_no_text_is_on_two_sides_of_a_split():
    rows = [(tuple(str(text)), label) for text in range(200) for label in (0, 1, 1)]
    training, _, held_out, _ = common.split_by_text(rows, validate=False)
    tuning, _, validation, _ = common.split_by_text(rows[::-1], validate=True)
    assert len(training) + len(held_out) == 400
    assert not set(training) & set(held_out)
    assert not set(tuning) & set(validation)
    assert sorted(tuning + validation) == sorted(training)


def test_a_forecast_reads_only_earlier_days():
    days_to_forecast = np.arange(daily_rentals.DAYS, 50)
    ago = days_to_forecast - daily_rentals.days_before(np.arange(50))
    assert (ago == np.arange(daily_rentals.DAYS, 0, -1)[:, None]).all()


def test_later_days_are_scored():
    assert common.split_by_time(100, validate=False) == (slice(0, 80), slice(80, 100))
    assert common.split_by_time(100, validate=True) == (slice(0, 60), slice(60, 80))


DATES = [date(2011, 12, 1) + timedelta(day) for day in range(45)]


def days(dates="%Y-%m-%d", order=1, **dialect):
    rows = [["dteday", "yr", "mnth", "temp", "cnt"]]
    for at, day in enumerate(DATES):
        rows.append([day.strftime(dates), day.year - 2011, day.month, at / 100, 1000 + at])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(
        row[::order] for row in [rows[0], *rows[1:][::order]]
    )
    return text.getvalue()


def on_windows(text):
    return "\ufeff" + text.replace("\n", "\r\n\r\n")


def read(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    if name == "day.csv":
        return readers.read_rentals(folder, name, ["temp", "cnt"])
    if name == "a_labelled.txt":
        return readers.read_reviews(folder)
    if name == "model.npz":
        return pronounce.load(folder / name)
    (folder / "Korean.txt").write_text("Kim")
    (folder / "LICENSE.txt").write_text("Copyright 2017")
    return readers.read_surnames(folder / name)


TABLES = {
    "published": days(),
    "Windows": on_windows(days()),
    "reordered and quoted": days(order=-1, quoting=csv.QUOTE_ALL),
    "German": days("%d.%m.%Y", delimiter=";").replace(";0.", ";0,"),
    "titled, with empty cells": "Bikes,,\n" + days().upper().replace("\n", ",\n,,,,,\n"),
    **{form: days(form) for form in ["%m/%d/%y", "%d/%m/%y", "%y-%m-%d", "%b %d, %Y %H:%M"]},
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    table = read(tmp_path, "day.csv", TABLES[form])
    assert table["date"].tolist() == DATES
    assert table["temp"].tolist() == [at / 100 for at in range(45)]
    assert table["cnt"].tolist() == list(range(1000, 1045))


@pytest.mark.parametrize("save", [str, on_windows, lambda text: unicodedata.normalize("NFD", text)])
def test_text_reads_the_same_however_it_was_saved(tmp_path, save):
    reviews = read(
        tmp_path, "a_labelled.txt", save('" Café\x85isn\u2019t\tbad \t1\n"No."\t"0"\t\n"A, 0";1.0')
    )
    assert reviews == [(("café", "isn't", "bad"), 1), (("no",), 0), (("a", "0"), 1)]
    (tmp_path / "a_labelled.txt").unlink()
    languages, rows = read(tmp_path, "Irish.txt", save('Ó Néill \n"O\u2019Hara",\n'))
    assert languages == ["Irish", "Korean"]
    assert rows == [(tuple("ó néill"), 0), (tuple("o'hara"), 0), (tuple("kim"), 1)]


BAD_FILES = {
    "is empty": ("day.csv", "\n"),
    "no header with dteday": ("day.csv", days().split("\n", 1)[1]),
    "line 1: 0 columns named cnt": ("day.csv", days().replace("cnt", "count")),
    "line 4: cnt is ''": ("day.csv", days().replace("1002", "")),
    "line 4: cnt is '1,002'": ("day.csv", days().replace("1002", '"1,002"')),
    "line 4: 6 cells": ("day.csv", days().replace("1002", "1,002")),
    "line 4: 4 cells": ("day.csv", days().replace(",1002", "")),
    "line 4: 5 cells": (
        "day.csv",
        days().replace("dteday", ",dteday").replace("\n2011-12-0", "\n,2011-12-0", 2),
    ),
    "line 4: temp is 'nan'": ("day.csv", days().replace("0.02", "nan")),
    "line 4: dteday is '40880'": ("day.csv", days().replace("2011-12-03", "40880")),
    "line 4: a second row": ("day.csv", days().replace("2011-12-03", "2011-12-02")),
    "from 2011-12-02 to 2011-12-04": ("day.csv", re.sub("2011-12-03.*", "", days())),
    "has 2 days": ("day.csv", days().split("2011-12-03")[0]),
    "line 2: .* a tab, and 0 or 1": ("a_labelled.txt", "Good\t1\nBad\t0,1"),
    "only one label": ("a_labelled.txt", "Good\t1"),
    "line 2: not UTF-8": ("Irish.txt", "Ryan\nÓ Néill".encode("cp1252")),
    "NUL bytes": ("Irish.txt", "Ryan".encode("utf-16-le")),
    "line 1: .* one surname a line": ("Irish.txt", "Ryan,Irish"),
    "cannot read .* as checkpoint20.npz": ("model.npz", "<html>"),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(tmp_path, message):
    name, content = BAD_FILES[message]
    with pytest.raises(SystemExit, match=message) as stopped:
        read(tmp_path, name, content)
    assert str(tmp_path) in str(stopped.value)


@pytest.mark.parametrize("dataset", readers.SOURCES)
def test_without_data_it_says_where_to_get_it(tmp_path, dataset):
    for path in (None, tmp_path, tmp_path / "absent"):
        with pytest.raises(SystemExit, match=r"https://.*--data PATH"):
            readers.find(path, dataset, "*.txt")


@pytest.mark.parametrize("inside", ["", "sentiment labelled sentences", "data/sentiment"])
def test_a_download_is_found_as_it_unpacks(tmp_path, inside):
    (tmp_path / inside).mkdir(parents=True, exist_ok=True)
    for name in ("._a_labelled.txt", "a_labelled.txt", "readme.txt"):
        (tmp_path / inside / name).touch()
    found = readers.find(tmp_path, "sentiment", "*_labelled.txt")
    assert found == [tmp_path / inside / "a_labelled.txt"]


@pytest.mark.parametrize("option", ["--plot=plot.txt", "--plot=absent/plot.png", "--seed=-1"])
def test_a_bad_option_is_refused_before_any_training(option, capsys):
    with pytest.raises(SystemExit):
        common.options("").parse_args([option])
    assert f"argument {option.split('=')[0]}:" in capsys.readouterr().err
