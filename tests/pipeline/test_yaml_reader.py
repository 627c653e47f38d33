"""YAML 1.2, and the limits on a settings file."""

import pytest

from pipeline import config
from vigat.errors import VigatError

NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
NESTED_MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{level}: &a{level} {{<<: [{', '.join([f'*a{level - 1}'] * 9)}]}}\n" for level in range(1, 12)
)


def load_assignments(*assignments):
    return config.load(config.read_overrides(None, assignments))


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        path = tmp_path / "settings.yaml"
        path.write_text(text)
        return config.load(config.read_overrides(path))

    return load


@pytest.mark.parametrize(("text", "expected"), [("010", 10), ("08", 8), ("0o10", 8), ("1e2", 100), ("1_000", 1000)])
def test_integers_follow_yaml_1_2(load_text, text, expected):
    assert load_text(f"head:\n  epochs: {text}").head.epochs == expected
    assert load_assignments(f"head.epochs={text}").head.epochs == expected


@pytest.mark.parametrize("text", ["1:30", "yes", "true"])
def test_clock_times_and_booleans_are_not_integers(text):
    with pytest.raises(VigatError, match=r"head\.epochs = "):
        load_assignments(f"head.epochs={text}")


@pytest.mark.parametrize(("text", "expected"), [("yes", True), ("On", True), ("NO", False), ("off", False)])
def test_boolean_settings_accept_yaml_1_1_words(load_text, text, expected):
    settings = load_text(f"frames: {{trim: {text}}}\ncompute: {{compile: {text}}}")
    assert settings.frames.trim is expected
    assert settings.compute.compile is expected


def test_merge_keys_apply_and_do_not_hide_duplicates(load_text):
    settings = load_text("head: &shared {epochs: 7, batch: 3}\ngates: {<<: *shared, batch: 5}")
    assert (settings.gates.epochs, settings.gates.batch) == (7, 5)
    with pytest.raises(VigatError, match=r"found batch twice.*line 2"):
        load_text("head: &shared {epochs: 7}\ngates: {<<: *shared, batch: 5, batch: 6}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NESTED_ALIASES, "aliases expanded"),
        (NESTED_MERGES, "aliases expanded"),
        (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 1000}]", "aliases expanded"),
        ("head: &a {epochs: *a}", "refers to itself"),
        ("head: &a {<<: *a}", "refers to itself"),
        ("schedule: &a [*a, *a]", "refers to itself"),
        ("seed: " + "[" * 5000 + "]" * 5000, "levels deep"),
        ("".join(f"{' ' * level}a:\n" for level in range(1000)), "levels deep"),
        ("seed: " + "9" * 5000, "not valid YAML"),
        ("seed: !!bool maybe", "not valid YAML"),
        ("[a]: 1", "not valid YAML"),
    ],
    ids=range(11),
)
def test_pathological_file_is_rejected(load_text, text, message):
    with pytest.raises(VigatError, match=rf"settings\.yaml.*{message}"):
        load_text(text)


@pytest.mark.parametrize("assignment", ["seed=&a [*a]", "seed=" + "[" * 5000, "a." * 5000 + "a=1"], ids=range(3))
def test_pathological_assignment_is_rejected(assignment):
    with pytest.raises(VigatError, match="levels deep") as raised:
        load_assignments(assignment)
    assert len(str(raised.value)) < 300


@pytest.mark.parametrize("text", ["seed: 1\nhead:\n\tepochs: 3", "seed: 1\n\nseed: 2", 'a: 1\n\nb: "C:\\models"'])
def test_syntax_error_names_file_and_line(load_text, text):
    with pytest.raises(VigatError, match=r"settings\.yaml is not valid YAML.*line 3"):
        load_text(text)
