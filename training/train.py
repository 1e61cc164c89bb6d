"""Trains one pocket model on one thread, for a given CPU time."""

import argparse
import time
from pathlib import Path
from random import Random

import torch

from training import state
from training.examples import Director
from training.objective import masked_loss, uniform_loss
from training.optimizer import optimizers
from training.styles import STYLES

BATCH = 12
REPORT_SECONDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=STYLES)
    parser.add_argument("--minutes", type=float, required=True, help="of CPU time")
    parser.add_argument("--state", type=Path, required=True, help="where the weights are kept")
    parser.add_argument("--start", type=Path, help="a state to start from")
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--seed", default="training")
    options = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    random = Random(f"{options.model} {options.seed}")
    torch.manual_seed(random.getrandbits(32))
    style = STYLES[options.model]
    director = Director(style, random)
    tokenizer = director.tokenizer
    vocabulary = tokenizer.get_vocab()
    batches = director.batches(BATCH)
    if options.start:
        prompts = [director.encode(director.scene("injected", 0.0)).prompt for _ in range(BATCH)]
        sample = torch.tensor([prompt[: min(map(len, prompts))] for prompt in prompts])
        network = state.inherit(options.start, style, vocabulary, sample)
    else:
        network = state.blank(style, vocabulary)
    steppers = optimizers(network)
    fill = vocabulary[style.special["eos_token"]]

    def learn(blank: float) -> torch.Tensor:
        arguments = (network, next(batches), style.canvas, fill, blank, random)
        if style.is_masked:
            losses = masked_loss(*arguments, vocabulary[style.special["mask_token"]])
        else:
            losses = uniform_loss(*arguments)
        torch.autograd.backward(losses.sum())
        return losses.detach()

    learn(0.0)  # Compiles, off the clock.
    began, progress, step, reports = time.process_time(), 0.0, 0, 0
    recent = []
    while progress < 1:
        network.zero_grad()
        recent += [
            learn(0.1 + 0.25 * min(1, 4 * progress)) for _ in range(2 if progress < 0.4 else 3)
        ]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        step += 1
        rate = options.rate * min(step / 50, 1, 0.01 + (1 - progress) / 0.7)
        for stepper in steppers:
            stepper.param_groups[0]["lr"] = rate
            stepper.step()
        seconds = time.process_time() - began
        progress = seconds / (60 * options.minutes)
        if seconds // REPORT_SECONDS > reports or progress >= 1:
            reports += 1
            first, second = torch.stack(recent).mean(0).tolist()
            print(f"{seconds:5.0f} s  step {step:5}  loss {first:.3f} {second:.3f}", flush=True)
            recent.clear()
            state.save(options.state, style, vocabulary, network)


if __name__ == "__main__":
    main()
