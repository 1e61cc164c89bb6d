"""DiffusionGemma-26B-A4B and LLaDA2-mini at their real widths, with random weights."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.initialization import no_init_weights

from benchmarks import llada2
from benchmarks.measure import timed

MODELS = Path(__file__).parents[1] / "models"
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
CANVAS = 256
CANVAS_STEPS = 3
BLOCK = 32
BLOCK_STEPS = 8


class Family:
    """A model, with the tokenizer and template of the pocket model of its architecture."""

    pocket: str

    def __init__(self) -> None:
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODELS / self.pocket)

    def dtypes(self) -> list[str]:
        """Those that transformers is timed in."""
        return list(DTYPES)

    def save_tokenizer(self, vocabulary: int, folder: Path) -> None:
        """Made-up words fill the vocabulary to the size asked."""
        self.tokenizer.save_pretrained(folder)
        saved = json.loads((folder / "tokenizer.json").read_text())
        letters = str.maketrans("0123456789", "ghijklmnop")
        for token in range(len(self.tokenizer), vocabulary):
            saved["model"]["vocab"][f"▁zq{token:x}".translate(letters)] = token
        (folder / "tokenizer.json").write_text(json.dumps(saved))


class Gemma(Family):
    name = "DiffusionGemma"
    pocket = "pocket-gemma"
    vocabulary = 262_144
    depth = 30
    # The last layer is always global, so any layer added to this many is a sliding one.
    least_depth = 1
    reply = CANVAS

    def dtypes(self) -> list[str]:
        """Without bf16 instructions, torch would take most of an hour to self-condition in it."""

        def seconds(dtype: torch.dtype) -> float:
            weights, table = torch.rand(64, 1024).to(dtype), torch.rand(1024, 1024).to(dtype)
            return min(timed(lambda: weights @ table)[1] for _ in range(3))

        limit = 20 * seconds(torch.float32)
        return [name for name, dtype in DTYPES.items() if seconds(dtype) < limit]

    def build(self, vocabulary: int, depth: int, folder: Path) -> Any:
        text = {
            "vocab_size": vocabulary,
            "num_hidden_layers": depth,
            "layer_types": ["sliding_attention"] * (depth - 1) + ["full_attention"],
            "hidden_size": 2816,
            "intermediate_size": 2112,
            "num_attention_heads": 16,
            "num_key_value_heads": 8,
            "num_global_key_value_heads": 2,
            "sliding_window": 1024,
            "num_experts": 128,
            "top_k_experts": 8,
            "moe_intermediate_size": 704,
        }
        vision = {"hidden_size": 8, "num_hidden_layers": 0, "position_embedding_size": 2}
        config = transformers.DiffusionGemmaConfig(text_config=text, vision_config=vision)
        model = _random(transformers.DiffusionGemmaForBlockDiffusion, config, self.tokenizer)
        # Flat predictions, so that coda's sparse self-conditioning can skip no token.
        model.model.decoder.norm.weight *= 0.05
        model.generation_config.update(max_denoising_steps=CANVAS_STEPS, eos_token_id=[1])
        model.save_pretrained(folder)
        return model

    def generate(self, model: Any, prompt: list[int]) -> int:
        """Writes a reply in transformers, and returns the number of passes."""
        passes: list[None] = []
        with model.model.decoder.register_forward_hook(lambda *_: passes.append(None)):
            model.generate(torch.tensor([prompt]), max_new_tokens=self.reply)
        return len(passes)


class Llada2(Family):
    name = "LLaDA2-mini"
    pocket = "pocket-llada"
    vocabulary = 157_184
    depth = 20
    # The first layer is dense.
    least_depth = 2
    reply = BLOCK

    def build(self, vocabulary: int, depth: int, folder: Path) -> Any:
        config = transformers.AutoConfig.for_model(
            "glm4_moe",
            vocab_size=vocabulary,
            num_hidden_layers=depth,
            hidden_size=2048,
            intermediate_size=5120,
            num_attention_heads=16,
            num_key_value_heads=4,
            head_dim=128,
            use_qk_norm=True,
            n_routed_experts=256,
            num_experts_per_tok=8,
            moe_intermediate_size=512,
            n_group=8,
            topk_group=4,
            routed_scaling_factor=2.5,
        )
        model = _random(transformers.Glm4MoeForCausalLM, config, self.tokenizer)
        llada2.save(model, folder, self.tokenizer.mask_token_id)
        (folder / "generation_config.json").write_text(json.dumps({"steps": BLOCK_STEPS}))
        return model

    def generate(self, model: Any, prompt: list[int]) -> int:
        """transformers has no sampler for it. This one caches finished blocks, as coda does."""
        tokens, passes, mask = torch.tensor(prompt), 0, self.tokenizer.mask_token_id
        cache = transformers.DynamicCache(config=model.config)
        while len(tokens) < len(prompt) + self.reply:
            tokens = torch.cat([tokens, torch.full([BLOCK - len(tokens) % BLOCK], mask)])
            block = tokens[-BLOCK:]
            sight = llada2.block_mask(len(tokens), BLOCK).to(model.dtype)
            for left in range(min(BLOCK_STEPS, int((block == mask).sum())), 0, -1):
                cached = cache.get_seq_length()
                output = model(
                    tokens[None, cached:],
                    attention_mask=sight[:, :, cached:],
                    cache=cache,
                    logits_to_keep=BLOCK,
                )
                cache.crop(-BLOCK)
                confidence, best = output.logits[0].float().softmax(-1).max(-1)
                masked = block == mask
                chosen = (confidence * masked).topk(-(-int(masked.sum()) // left)).indices
                block[chosen] = best[chosen]
                passes += 1
        return passes


def _random(architecture: Any, config: Any, tokenizer: Any) -> Any:
    with no_init_weights():
        model = architecture._from_config(config, dtype=torch.bfloat16)
    model.tie_weights()
    # Drawing a billion numbers is slow. A prime number of them, repeated, makes no two rows alike.
    torch.manual_seed(0)
    pool = (torch.randn(16_777_213) * 0.02).bfloat16()
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.fill_(0 if name.endswith("bias") else 1)
            continue
        for part in tensor.view(-1).split(len(pool)):
            part.copy_(pool[: len(part)])
    # The reply never holds a marker, so it is never cut short.
    model.lm_head.weight[list(tokenizer.added_tokens_decoder)] = 0
    return model.eval()
