"""Streams with a priority or with only some multiprocessors, and the target that `cuda` compiles for."""

import cuda.tile as ct
import numpy as np
import pytest

import anytile
import kernels


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def multiply(torch, stream, size=2048):
    """Returns a launch of a product whose blocks stay resident on Hopper, and a check of its result."""
    a, b = (torch.randint(-3, 4, (size, size), device="cuda").half() for _ in range(2))
    c = torch.zeros(size, size, device="cuda")
    expected = a.float() @ b.float()
    torch.cuda.synchronize()

    def launch():
        anytile.launch(stream, (size // 128, size // 128), kernels.matmul, (a, b, c, 128, 128, 64))

    def check():
        anytile.synchronize()
        assert torch.equal(c, expected)

    return launch, check


def test_only_a_gpu_has_multiprocessors_to_share():
    stream = anytile.Stream("cpu", priority=-1)
    assert (stream.device, stream.priority, stream.multiprocessors, stream.cuda_stream) == ("cpu", 0, 0, 0)
    x = np.ones(8, np.float32)
    anytile.launch(stream, (1,), kernels.vector_add, (x, x, x, 8))
    assert (x == 2).all()
    with pytest.raises(anytile.Error, match=r"only a stream of an NVIDIA GPU can be confined.* on hip:1"):
        anytile.Stream("hip:1", multiprocessors=8)
    with pytest.raises(anytile.Error, match="cannot have -1 multiprocessors"):
        anytile.Stream(multiprocessors=-1)


def test_priorities_are_pytorchs_too(torch):
    assert anytile.Stream.borrow(torch.cuda.Stream(priority=-1)).priority == -1
    stream = anytile.Stream(priority=-2, multiprocessors=8)
    assert stream.priority == torch.cuda.ExternalStream(stream.cuda_stream).priority == -2


def test_a_confined_stream_is_slower_by_its_share(torch):
    whole, part = anytile.Stream(), anytile.Stream(multiprocessors=8)
    assert whole.multiprocessors == torch.cuda.get_device_properties().multi_processor_count
    assert 8 <= part.multiprocessors < 16
    (on_whole, check_whole), (on_part, check_part) = multiply(torch, whole), multiply(torch, part)
    seconds = anytile.benchmark({"whole": on_whole, "part": on_part}, rounds=3, seconds=0.01)
    check_whole()
    check_part()
    assert seconds["part"] / seconds["whole"] > whole.multiprocessors / part.multiprocessors / 4
    with pytest.raises(anytile.Error, match="cannot have 100000 multiprocessors: cuda:0 has"):
        anytile.Stream(multiprocessors=100000)


def test_pytorch_and_its_graphs_work_on_a_confined_stream(torch):
    own = anytile.Stream(multiprocessors=16)
    stream = torch.cuda.ExternalStream(own.cuda_stream)
    assert anytile.Stream.borrow(stream).multiprocessors == own.multiprocessors
    launch, check = multiply(torch, None, 512)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        launch()
    graph.replay()
    check()
    with torch.cuda.stream(stream):
        x = torch.ones(1024, device="cuda")
        anytile.launch(None, (1,), kernels.vector_add, (x, x, x, 1024))
        assert (x == 2).all()


def test_a_green_context_that_the_caller_made(torch):
    driver = pytest.importorskip("cuda.bindings.driver")
    torch.zeros(1, device="cuda")
    _, whole = driver.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    _, parts, *_ = driver.cuDevSmResourceSplitByCount(1, whole, 0, 16)
    _, description = driver.cuDevResourceGenerateDesc(parts, 1)
    _, green = driver.cuGreenCtxCreate(description, 0, 1)
    _, stream = driver.cuGreenCtxStreamCreate(green, 1, 0)
    for handle in (int(stream), 0):
        launch, check = multiply(torch, handle, 1024)
        if handle == 0:
            driver.cuCtxPushCurrent(driver.cuCtxFromGreenCtx(green)[1])
        try:
            count = anytile.Stream.borrow(handle).multiprocessors
            launch()
        finally:
            if handle == 0:
                driver.cuCtxPopCurrent()
        check()
        assert count == parts[0].sm.smCount
    driver.cuStreamDestroy(stream)
    driver.cuGreenCtxDestroy(green)


def test_clusters_shrink_to_fit_every_part_of_a_gpu(torch):
    x = torch.randn(3, 200001, device="cuda")
    streams = [anytile.Stream(multiprocessors=1)]
    while sum(stream.multiprocessors for stream in streams) < anytile.Stream().multiprocessors:
        streams.append(anytile.Stream(multiprocessors=1))
    for stream in (streams[0], streams[-1]):  # The last has what the others left over.
        y = torch.zeros_like(x)
        torch.cuda.synchronize()
        anytile.launch(stream, (3,), kernels.softmax, (x, y, 1, 1 << 18))
        stream.synchronize()
        anytile.assert_close(y, x.double().softmax(1))


def test_tuning_results_are_kept_for_each_share(torch, tmp_path, monkeypatch, command):
    monkeypatch.setenv("ANYTILE_CACHE_DIR", str(tmp_path))
    x, y = torch.ones(4096, device="cuda"), torch.ones(4096, device="cuda")
    torch.cuda.synchronize()

    def was_stored(**options):
        request = (lambda tile: (4,), kernels.vector_add, lambda tile: (x, x, y, tile), [1024])
        return anytile.tune(anytile.Stream(**options), *request, choices=[{}], progress=False)[0].was_stored

    shares = [0, 16, 16, 32, 0]
    assert [was_stored(multiprocessors=count) for count in shares] == [False, False, True, False, True]
    assert command("tuning").stdout.count("multiprocessors") == 2


def test_the_target_can_be_chosen(gpu, monkeypatch):
    def add(target):
        monkeypatch.setenv("ANYTILE_CUDA_TARGET", target)
        x = np.ones(100, np.float32)
        anytile.launch(
            None, (ct.cdiv(100, 64),), kernels.vector_add.replace_hints(), (x, x, x, 64), backend="cuda"
        )
        return x

    assert (add("compute_75") == 2).all()
    assert any("(compute_75)" in device.description for device in anytile.devices())
    for target in ("gfx942", "sm_91", "sm_90x"):
        with pytest.raises(anytile.Error, match=f"ANYTILE_CUDA_TARGET is '{target}', but"):
            add(target)
