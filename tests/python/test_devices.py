"""`anytile devices`: on this machine, and on others whose libraries and system files are stood in for."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from conftest import ROOT, wheel_nvrtc

COMMAND = ROOT / "build/anytile"


def devices(*words, **settings):
    kept = {name: value for name, value in os.environ.items() if not name.endswith(("_DEVICES", "_TARGET"))}
    environment = kept | {name: str(value) for name, value in settings.items()}
    done = subprocess.run([COMMAND, "devices", *words], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in words else done.stdout


def part_of(facts, expected):
    return {key: facts[key] for key in expected}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The settings for a machine with the stand-in driver, and for one whose driver does not load."""
    present, absent = tmp_path_factory.mktemp("driver"), tmp_path_factory.mktemp("no driver")
    names = {name.decode() for name in re.findall(rb"(?<=\0)cu[A-Z]\w+(?=\0)", COMMAND.read_bytes())}
    (present / "rest.c").write_text(
        "".join(f"__attribute__((weak)) int {n}() {{ return 801; }}\n" for n in names)
    )
    folders = re.findall(r"(?:cuda|nvml)_INCLUDE_DIR:\w+=(.*)", (ROOT / "build/CMakeCache.txt").read_text())
    sources = [Path(__file__).with_name("nvidia_stand_in.c"), present / "rest.c"]
    flags = ["-shared", "-fPIC", *(f"-I{folder}" for folder in folders)]
    subprocess.run(["gcc", *flags, *sources, "-o", present / "libcuda.so.1"], check=True)
    shutil.copy(present / "libcuda.so.1", present / "libnvidia-ml.so.1")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (absent / name).touch()
    nvrtc = wheel_nvrtc()
    quick = {
        "ANYTILE_NVRTC": nvrtc,
        "ANYTILE_HIP_COMPILER": "/none",
        "ANYTILE_CC": "/none",
        "OCL_ICD_VENDORS": absent,
    }
    return {True: quick | {"LD_LIBRARY_PATH": present}, False: quick | {"LD_LIBRARY_PATH": absent}}


def test_this_machines_processor_and_compiler():
    listed = devices("--json")
    cpu = next(device for device in listed["devices"] if device["name"] == "cpu")
    assert listed["version"] == 1
    assert cpu["multiprocessors"] == len(os.sched_getaffinity(0))
    assert cpu["memory_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert cpu["targets"][-1] in cpu["description"]
    assert subprocess.getoutput("gcc -dumpfullversion") in listed["software"]["c_compiler"]


def test_an_opencl_device(opencl):
    device = devices("opencl", "--json")["devices"][0]
    assert device["usable"]
    assert device["version"].startswith("OpenCL")
    assert device["memory_bytes"] >= device["launch_bytes"] > device["shared_bytes_per_block"] > 0


def test_an_unknown_device_is_refused(command):
    assert "no device 'cuda:99'; choose from check, cpu" in command("devices", "cuda:99", status=1).stderr


def test_each_gpu_has_its_own_facts(libraries):
    listed = devices("cuda", "--json", CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=25, **libraries[True])
    a100, t4, h100, v100 = listed["devices"]
    for facts, expected in [
        (
            listed["software"],
            {"nvidia_driver": "580.1.2", "cuda": "13.0", "nvrtc": "13.0", "c_compiler": None},
        ),
        (
            a100,
            {"mig": True, "mig_instance": "A100 MIG 3g.20gb", "multiprocessors": 42, "ecc_corrected": None},
        ),
        (a100, {"uuid": "MIG-b1000000-0000-0000-0000-000000000000", "mig_change_pending": False}),
        (t4, {"targets": ["sm_75", "compute_75"], "matrix_types": ["f16", "i8"], "tma": False, "mig": None}),
        (t4, {"mps": True, "mps_clients": 2, "mps_percentage": "25", "peers": [], "l2_bytes": None}),
        (h100, {"compute_capability": "9.0", "shared_bytes_per_block": 227 << 10, "clock_hertz": 1.98e9}),
        (h100, {"tma": True, "clusters": True, "peers": ["cuda:3"], "gpudirect_rdma": True, "mps": False}),
        (h100, {"ecc": True, "ecc_corrected": 7, "ecc_uncorrected": 1, "rows_remapped_correctable": 3}),
        (h100, {"row_remapping_pending": True, "mig": False, "mig_change_pending": True}),
        (v100, {"usable": False, "targets": [], "multiprocessors": 80}),
    ]:
        assert part_of(facts, expected) == expected
    assert [name.split(" (")[0] for name in a100["mig_instances"]] == ["A100 MIG 1g.5gb", "A100 MIG 3g.20gb"]
    assert {"sm_90a", "compute_80"} <= set(h100["targets"]) - {"sm_80"}
    assert "older than every NVIDIA target" in v100["description"]


def test_visible_devices_are_renumbered_and_keep_their_health(libraries):
    table = devices("cuda", CUDA_VISIBLE_DEVICES="3,2", **libraries[True])
    assert re.findall(r"^cuda:\d +\w+", table, re.M) == ["cuda:0  unavailable", "cuda:1  H100"]
    rows = re.sub(" +", " ", table.partition("cuda:1  ")[2])
    assert "Remapped rows 3 for correctable errors, 2 for uncorrectable, one awaits a reset" in rows
    assert "MIG off, until the next reset" in rows
    assert "Peer access cuda:0" in rows


def test_nvml_is_only_read():
    asked = set(re.findall(rb"(?<=\0)nvml[A-Z]\w+(?=\0)", COMMAND.read_bytes()))
    assert b"nvmlDeviceGetMigMode" in asked
    assert all(re.match(rb"nvml(Init|DeviceGet|SystemGet)", name) for name in asked)


def test_an_nvrtc_that_is_newer_than_the_driver(libraries):
    h100 = devices("cuda:2", "--json", STAND_IN_CUDA=12040, **libraries[True])["devices"][0]
    assert not h100["usable"]
    assert re.search(
        r"NVRTC 13.0 is newer than the driver.*nvidia-cuda-nvrtc-cu12==12.4", h100["description"]
    )


def make_root(folder, parts):
    """A part is a file, "module NAME", or a card as "VENDOR DRIVER"."""
    (folder / "sys/bus/pci/devices").mkdir(parents=True)
    for part in parts:
        first, is_pair, second = part.partition(" ")
        card = "sys/bus/pci/devices/0000:3b:00.0/"
        files = {card + "vendor": first, card + "class": "0x030200"} if is_pair else {part: ""}
        for name, text in ({"proc/modules": f"{second} 1 0"} if first == "module" else files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text + "\n")
        if first.startswith("0x") and second:
            (folder / card / "driver").symlink_to(f"../../drivers/{second}")
    return folder


LOADED = ["0x10de nvidia", "proc/driver/nvidia/version"]
READY = [*LOADED, "dev/nvidiactl"]


@pytest.mark.parametrize(
    ("parts", "settings", "cause"),
    [
        ([], None, "shows no NVIDIA GPU"),
        (["0x10de "], None, "no driver is loaded for it. Install NVIDIA's driver"),
        (["0x10de ", "module nouveau"], None, "nouveau driver is loaded.*blacklist nouveau"),
        (["0x10de vfio-pci"], None, "bound to vfio-pci"),
        ([*LOADED, ".dockerenv"], None, "this container was not given it.*--gpus all"),
        ([*READY, "run/.containerenv"], None, "NVIDIA_DRIVER_CAPABILITIES=compute"),
        (READY, None, "its library is missing"),
        (LOADED, {"STAND_IN_ERROR": 100}, "/dev/nvidiactl is missing"),
        (READY, {"CUDA_VISIBLE_DEVICES": "7"}, 'CUDA_VISIBLE_DEVICES is "7", which names no GPU'),
        (READY, {"STAND_IN_ERROR": 100, "STAND_IN_EMPTY_MIG": 1}, "MIG on but no instance"),
        (READY, {"STAND_IN_ERROR": 803}, "different versions.*Reboot"),
        (READY, {"STAND_IN_ERROR": 999}, "CUDA_ERROR_UNKNOWN.*Install NVIDIA's driver"),
    ],
)
def test_an_unusable_cuda_says_why_and_what_to_do(libraries, tmp_path, parts, settings, cause):
    root = make_root(tmp_path / "é", parts)
    table = devices("cuda", "--root", root, **libraries[settings is not None], **settings or {})
    assert re.match(f"cuda +unavailable: the cuda backend found no .*{cause}", table)


def test_amd_gpus_and_a_container_without_them(libraries, tmp_path):
    present = libraries[False] | {"LD_LIBRARY_PATH": ROOT / "build/hip_stand_in"}
    first = devices("hip", "--json", **present)["devices"][0]
    assert first["targets"] == [first["architecture"]]
    assert "bf16" in first["matrix_types"]
    if not Path("/dev/kfd").exists():
        root = make_root(tmp_path, ["0x1002 amdgpu", ".dockerenv"])
        assert "--device /dev/kfd" in devices("hip", "--root", root, **libraries[False])


def test_a_gpus_facts_agree_with_nvidias_own_tool(gpu):
    facts = devices("cuda:0", "--json", "--measure")["devices"][0]
    query = "--query-gpu=compute_cap,clocks.max.memory,ecc.mode.current"
    words = ["nvidia-smi", "-i", facts["pci_address"], query, "--format=csv,noheader,nounits"]
    capability, megahertz, ecc = subprocess.check_output(words, text=True).strip().split(", ")
    assert (facts["compute_capability"], facts["ecc"]) == (capability, ecc == "Enabled")
    assert facts["memory_clock_hertz"] == 1e6 * int(megahertz)
    most = 2 * facts["memory_clock_hertz"] * facts["memory_bus_bits"] / 8
    assert most / 10 < facts["measured"]["bytes_per_second"] < most
    assert 1e-7 < facts["measured"]["latency_seconds"] < 3e-6


def test_the_processor_is_measured():
    cpu = devices("cpu", "--json", "--measure")["devices"][0]
    measured = cpu["measured"]
    # No core does more than four multiply-adds of a vector in a cycle, or has more than 8 GHz.
    assert (
        1e8 < measured["f32_operations_per_second"] < cpu["multiprocessors"] * 8e9 * 2 * cpu["vector_bytes"]
    )
    assert 1e8 < measured["bytes_per_second"] < cpu["multiprocessors"] * 5e11
    assert 2e-8 < measured["latency_seconds"] < 1e-5
