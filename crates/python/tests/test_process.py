"""Loading, plugins, the GIL, signals and forks."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import brisq
import pytest


def test_a_model_tells_of_itself(model):
    assert (model.device, model.context) == ("cpu0", 500)
    assert model.tokenize("h<|im_end|>", parse_special=True) == [75, 2] != model.tokenize("h<|im_end|>")
    with pytest.raises(brisq.InvalidError, match="no token -1"):
        model.detokenize([-1])


def test_a_failed_load_says_why(llama, monkeypatch):
    with pytest.raises(brisq.ModelError, match="absent.gguf"):
        brisq.Model("absent.gguf")
    with pytest.raises(brisq.DeviceError, match="nothing"):
        brisq.Model(llama, device="nothing7")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(brisq.DownloadError, match="absent/model"):
        brisq.Model("hf://absent/model")


def test_a_plugin_inside_the_package_is_found(tmp_path):
    package = shutil.copytree(Path(brisq.__file__).parent, tmp_path / "brisq")
    source = Path(__file__).parents[2] / "tensor-ir/tests/plugins/first_abi.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", package / "libbrisq_first.so"], check=True)
    program = "import brisq; assert brisq.Device('first0', 'plain C', 'software', 1000, 900) in brisq.devices()"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)


def test_notices_go_to_the_logger(tmp_path, caplog):
    (tmp_path / "notes.so").write_text("text")
    brisq.devices(tmp_path)
    assert any(record[:2] == ("brisq", logging.WARNING) and "notes.so" in record[2] for record in caplog.record_tuples)


@pytest.mark.parametrize("work", ["generate", "embed"])
def test_another_thread_runs_during_work_and_its_ctrl_c_ends_it(model, embedder, work):
    # A program that was started in the background ignores Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The other thread now gets the GIL only when a call gives it up.
    interval, may_signal = sys.getswitchinterval(), threading.Event()
    sys.setswitchinterval(1000)
    streams = [model.complete("Once", stream=True, ignore_eos=True) for _ in range(200 * (work == "generate"))]
    embedder.embed("Hi")
    thread = threading.Thread(target=lambda: may_signal.wait() and os.kill(os.getpid(), signal.SIGINT))
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            may_signal.set()
            streams[-1].reply() if streams else embedder.embed(["~" * 60] * 200_000)
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert not streams or streams[-1].reply().finish == "cancelled"
    del streams
    assert len(embedder.embed("Hi")) == 128 and model.complete("Hi", max_tokens=1).tokens


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_an_error_and_no_hang(model):
    if (child := os.fork()) == 0:
        try:
            model.chat("Hi")
        except brisq.InvalidError as error:
            model.close()
            os._exit("forked" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
