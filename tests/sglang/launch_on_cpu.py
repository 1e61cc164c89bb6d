"""Launches a whole SGLang server on pocket-llada, with PyTorch in place of its kernels.

Its first argument is a scratch folder, and the rest go to SGLang. SGLang's other processes import
this file too, and so get the same two patches.
"""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

os.environ |= {"SGLANG_FORCE_FUSED_OP_BACKEND": "torch", "TRITON_INTERPRET": "1"}
os.environ.setdefault("SGLANG_CPU_OMP_THREADS_BIND", "0|1")
# Ranks fall back to gloo when NCCL does not load.
os.environ["SGLANG_NCCL_SO_PATH"] = os.devnull
sys.path.append(str(Path(__file__).parents[1] / "python"))

from office import LLADA
from sglang.srt.dllm.config import DllmConfig
from sglang.srt.layers.rotary_embedding import base as rotary

CONFIG = json.loads((LLADA / "config.json").read_text())
BLOCK = json.loads((LLADA / "generation_config.json").read_text())["block_length"]
CONFIG_CLASS = """
from transformers import PreTrainedConfig
class Config(PreTrainedConfig):
    model_type = "llada2_moe"
"""
OPTIONS = """
    --trust-remote-code --device cpu --dtype float32 --attention-backend torch_native
    --sampling-backend pytorch --grammar-backend none --max-total-tokens 8192 --sleep-on-idle
    --disable-custom-all-reduce
"""


def configure(self, *arguments, usual=DllmConfig.__init__, **named):
    """SGLang assumes the published mask and block."""
    usual(self, *arguments, **named)
    self.mask_id, self.block_size = CONFIG["mask_token_id"], BLOCK


DllmConfig.__init__ = configure
# Or else it imports a kernel that it will not use.
rotary._is_cpu = True

if __name__ == "__main__":
    folder = shutil.copytree(LLADA, Path(sys.argv[1], LLADA.name))
    (folder / "configuration.py").write_text(CONFIG_CLASS)
    published = {"norm_head": False, "embedding_dropout": 0.0, "router_dtype": "fp32"}
    own = {"auto_map": {"AutoConfig": "configuration.Config"}, "rope_scaling": None}
    rotated = {"rotary_dim": CONFIG["head_dim"] // 2}
    (folder / "config.json").write_text(json.dumps(CONFIG | published | own | rotated))
    sys.argv[1:2] = ["--model-path", str(folder), *OPTIONS.split()]
    runpy.run_module("sglang.launch_server", run_name="__main__")
