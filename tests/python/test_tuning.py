import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels
from conftest import run_python


@ct.kernel
def increment(x, waste, tile: ct.Constant[int]):
    """In place, and the slower the more it wastes."""
    values = ct.load(x, (ct.bid(0),), (tile,))
    noise = values
    for _ in range(waste):
        noise = ct.sin(noise)
    ct.store(x, (ct.bid(0),), ct.where(noise > 1e9, 0, values + 1))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path / "caché one"))
    return tmp_path / "caché one"


def tune(x, tiles, backend="check", **options):
    def grid(tile):
        return (-(-len(x) // tile),)

    return anytile.tune(None, grid, increment, lambda tile: (x, 0, tile), tiles, backend=backend, **options)


def timed(trials):
    return {trial.configuration for trial in trials if not trial.was_stored}


def test_an_array_updated_in_place_ends_as_one_launch_leaves_it(backend):
    whole = np.arange(200, dtype=np.float32)
    trials = tune(whole[::2], [32, 64], backend)
    assert timed(trials) == {32, 64}
    assert [trial.seconds for trial in trials] == sorted(trial.seconds for trial in trials)
    np.testing.assert_array_equal(whole, np.arange(200) + np.tile([1, 0], 100))


def test_the_first_trial_is_the_one_that_does_least():
    x = np.zeros(64, np.float32)
    trials = anytile.tune(
        None, lambda _: (1,), increment, lambda n: (x, n, 64), [3000, 0, 2000], backend="check"
    )
    assert trials[0].configuration == 0


def test_only_what_is_new_is_timed(capsys):
    x = np.zeros(100, np.float32)
    tune(x, [32, 64])
    assert "100%" in capsys.readouterr().err
    assert timed(tune(x, [16, 64, 32], progress=False)) == {16}
    assert not timed(tune(x, [16, 32]))
    assert not capsys.readouterr().err
    assert (x == 3).all()
    assert not timed(tune(x.copy(), [32]))
    assert timed(tune(x[:99], [32])) == {32}
    assert timed(tune(x, [32], "cpu")) == {32}


def test_a_damaged_result_is_timed_again(cache):
    x = np.zeros(100, np.float32)
    tune(x, [32])
    (entry,) = (cache / "tuning").iterdir()
    entry.write_bytes(entry.read_bytes()[:55])
    assert timed(tune(x, [32])) == {32}
    assert not timed(tune(x, [32]))


def test_results_travel_to_another_machine(command, tmp_path, monkeypatch):
    x, file = np.zeros(100, np.float32), tmp_path / "results é.txt"
    first = tune(x, [32, 64])
    file.write_text(command("tuning").stdout)
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path / "other"))
    assert command("tuning", "--import", file).stdout == "Imported 2 results\n"
    second = tune(x, [32, 64])
    assert not timed(second)
    assert [trial.seconds for trial in second] == [trial.seconds for trial in first]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not tuning results"),
        ("anytile tuning 2\n", "newer format"),
        (f"anytile tuning 1\n{'a' * 32}\t1e-3\tfine\n{'../' * 10}..\t1\t\n", "line 3"),
        (f"anytile tuning 1\n{'a' * 32}\t-1\t\n", "line 2"),
        (f"anytile tuning 1\n{'a' * 32}\t1", "line 2"),
    ],
)
def test_a_bad_file_imports_nothing(command, tmp_path, cache, text, reason):
    (tmp_path / "bad").write_text(text)
    assert reason in command("tuning", "--import", tmp_path / "bad", status=1).stderr
    assert not cache.exists()


def test_a_fault_leaves_the_arrays_as_they_were():
    x = np.zeros(64, np.float32)
    with pytest.raises(anytile.CheckError):
        anytile.tune(None, lambda n: (n,), increment, lambda _: (x, 0, 32), [2, 3], backend="check")
    assert not x.any()


@pytest.mark.parametrize(
    ("tiles", "options", "reason"),
    [([], {}, "nothing to tune"), ([32], {"choices": [{"threads": 4}]}, "are not choices")],
)
def test_bad_requests_are_named(tiles, options, reason):
    with pytest.raises(anytile.Error, match=reason):
        tune(np.zeros(8, np.float32), tiles, **options)


def test_a_read_only_output_is_refused():
    with pytest.raises(anytile.Error, match="'x' is read-only"):
        tune(np.broadcast_to(np.float32(0), 8), [8])


@pytest.mark.parametrize("pinned", [{"warps": 3}, {"stages": 1}, {"cluster": 32}], ids=str)
def test_a_choice_out_of_range_is_refused_on_any_backend(pinned):
    with pytest.raises(anytile.Error, match=f"`{next(iter(pinned))}` is"):
        anytile.launch(None, (1,), increment, (np.zeros(8, np.float32), 0, 8), **pinned)


def test_the_compiler_proposes_choices_and_a_launch_takes_them(gpu):
    torch = pytest.importorskip("torch")
    a, b = (torch.randint(-3, 4, (512, 512), device="cuda").half() for _ in range(2))
    c = torch.zeros(512, 512, device="cuda")
    request = (None, lambda n: (4, 512 // n), kernels.matmul, lambda n: (a, b, c, 128, n, 64), [128, 256])
    trials = anytile.tune(*request)
    assert torch.equal(c, a.float() @ b.float())
    assert {name for trial in trials for name in trial.choices} == {"warps", "stages", "cluster"}
    good, bad = anytile.tune(*request[:4], [256], choices=[{"stages": 8}, {"stages": 2}])
    assert (good.choices, bad.choices) == ({"stages": 2}, {"stages": 8})
    assert "does not fit" in bad.error


def test_opencl_is_timed_without_its_copies(opencl):
    x = np.zeros(1 << 22, np.float32)
    arguments = (x, 0, 32)
    (trial,) = anytile.tune(None, lambda _: (1,), increment, lambda _: arguments, [0], backend="opencl")
    with_copies = anytile.benchmark(
        {"launch": lambda: anytile.launch(None, (1,), increment, arguments, backend="opencl")},
        rounds=3,
        seconds=0,
    )
    assert 1e-8 < trial.seconds < with_copies["launch"] / 4


def test_cutiles_tuner_takes_a_few_rounds_and_never_prints_an_argument():
    script = """
        import cuda.tile as ct
        anytile.install()
        from cuda.tile import tune
        from test_tuning import add_up

        class Quiet(np.ndarray):
            def __repr__(self):
                raise AssertionError("it was printed")

        for backend in ("cpu", "check"):
            os.environ["ANYTILE_BACKEND"] = backend
            made = []
            def args(trips):
                made.append(np.zeros(4, np.float32))
                return [np.ones(4, np.float32).view(Quiet)], made[-1], trips
            result = tune.exhaustive_search([3000, 1], None, lambda _: (1,), add_up, args, quiet=True)
            assert (result.best.config, result.failures) == (1, ()), result
            assert len(made) == 12 and {x[0] for x in made} <= {0, 1, 3000}
    """
    run_python(script)


@ct.kernel
def add_up(arrays, total, trips):
    for _ in range(trips):
        ct.atomic_add(total, ct.arange(4, dtype=ct.int32), ct.load(arrays[0], (0,), (4,)))
