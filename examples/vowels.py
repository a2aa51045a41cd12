"""Sequence to sequence with attention: put the vowels back into a surname."""

# ruff: noqa: E402
import time

STARTED = time.perf_counter()  # Before the imports, which are part of the whole run.

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

import fastrnn.torch
from common import options, panels, report, split_by_text
from readers import read_surnames
from tokens import UNKNOWN, Dictionary

EMBEDDING, UNITS = 32, 64
EPOCHS, BATCH, RATE = 20, 128, 1e-2
REACH = 3  # The baseline reads up to this many letters on each side of a gap.
SHOWN, DRAWS = 8, 4
VOWELS = "[aeiou]"
END = "\n"  # No name has one. It closes each text, and starts the decoder.

type Choose = Callable[[int, Tensor], Tensor]  # From a step and its scores to B letters.


class Speller(nn.Module):
    def __init__(self, letters: Dictionary, gru: type[nn.Module], cell: type[nn.Module]) -> None:
        super().__init__()
        self.letters = letters
        self.embedding = nn.Embedding(letters.size, EMBEDDING)
        self.encoder = gru(EMBEDDING, UNITS // 2, batch_first=True, bidirectional=True)
        self.decoder = cell(EMBEDDING + UNITS, UNITS)
        self.key = nn.Linear(UNITS, UNITS, bias=False)
        self.output = nn.Sequential(
            nn.Linear(2 * UNITS, UNITS), nn.Tanh(), nn.Linear(UNITS, letters.size)
        )

    def encode(self, texts: Sequence[str]) -> list[Tensor]:
        return [*map(torch.tensor, self.letters.encode([text + END for text in texts]))]

    def forward(self, clues: Sequence[str], steps: int, choose: Choose) -> list[Tensor]:
        """The [B, steps] letters, their [B, steps, letters] scores and [B, steps, T] attention."""
        codes, lengths = self.encode(clues)
        packed = nn.utils.rnn.pack_padded_sequence(
            self.embedding(codes), lengths, batch_first=True, enforce_sorted=False
        )
        packed, (forward, backward) = self.encoder(packed)
        memory, _ = nn.utils.rnn.pad_packed_sequence(packed, batch_first=True)
        keys, padding = self.key(memory), torch.arange(codes.shape[1]) >= lengths[:, None]

        state = torch.cat([forward, backward], dim=1)
        letter, context = torch.full_like(lengths, self.letters.codes[END]), torch.zeros_like(state)
        made = []
        for step in range(steps):
            # Each input needs the last step's attention, so no fused layer can run this loop.
            state = self.decoder(torch.cat([self.embedding(letter), context], dim=1), state)
            attention = (keys * state[:, None]).sum(2).masked_fill(padding, -torch.inf).softmax(1)
            context = (attention[:, :, None] * memory).sum(1)
            scores = self.output(torch.cat([state, context], dim=1))
            letter = choose(step, scores)
            made.append((letter, scores, attention))
        return [torch.stack(parts, dim=1) for parts in zip(*made, strict=True)]


def without_vowels(name: str) -> str:
    return re.sub(VOWELS, "", name)


def forced_loss(model: Speller, names: Sequence[str]) -> Tensor:
    """Teacher forcing: the decoder is fed each right letter, whatever it would have chosen."""
    truth, _ = model.encode(names)
    clues = [*map(without_vowels, names)]
    _, scores, _ = model(clues, truth.shape[1], lambda step, _: truth[:, step])
    return nn.functional.cross_entropy(scores.flatten(0, 1), truth.flatten(), ignore_index=UNKNOWN)


def train(model: Speller, names: Sequence[str]) -> list[float]:
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, EPOCHS)
    lengths = torch.tensor([*map(len, names)])
    history = []
    for _ in (progress := trange(EPOCHS, unit="epoch")):
        # Names of about one length share a batch, so that few steps are spent on padding.
        batches = (lengths + 3 * torch.rand(len(names))).argsort().split(BATCH)
        losses = []
        for index in torch.randperm(len(batches)):
            loss = forced_loss(model, [names[at] for at in batches[index].tolist()])
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
            losses.append(loss.item())
        schedule.step()
        history.append(float(np.mean(losses)))
        progress.set_postfix(loss=history[-1])
    return history


def likeliest(_: int, scores: Tensor) -> Tensor:
    return scores.argmax(1)


def drawn(_: int, scores: Tensor) -> Tensor:
    return scores.softmax(1).multinomial(1)[:, 0]


@torch.no_grad()
def restore(model: Speller, clues: Sequence[str], choose: Choose) -> tuple[list[str], Tensor]:
    """The names that the decoder spells when it is fed its own letters, and its attention."""
    codes, _, attention = model(clues, 2 * max(map(len, clues)) + 6, choose)
    letter_of = {code: letter for letter, code in model.letters.codes.items()}
    texts = ["".join(letter_of.get(code, "?") for code in row) for row in codes.tolist()]
    return [text.partition(END)[0] for text in texts], attention


def fill_by_counting(names: Sequence[str], clues: Sequence[str]) -> list[str]:
    """Gives each gap its commonest vowels, in the widest surroundings that `names` have too."""

    def surroundings(clue: str, gap: int) -> list[tuple[str, str]]:
        before, after = END * REACH + clue[:gap], clue[gap:] + END * REACH
        return [(before[len(before) - size :], after[:size]) for size in range(REACH, -1, -1)]

    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for name in names:
        for gap, vowels in enumerate(re.split(f"(?!{VOWELS}).", name)):
            for around in surroundings(without_vowels(name), gap):
                counts[around][vowels] += 1

    def fill(clue: str, gap: int) -> str:
        seen = next(counts[around] for around in surroundings(clue, gap) if around in counts)
        return seen.most_common(1)[0][0] + clue[gap : gap + 1]

    return ["".join(fill(clue, gap) for gap in range(len(clue) + 1)) for clue in clues]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--nn-gru", action="store_true", help="run torch.nn's GRU and GRUCell")
    arguments = parser.parse_args()
    _, rows = read_surnames(arguments.data)
    # Without its language, a name that several languages have counts once.
    training, _, scored, _ = split_by_text([(name, 0) for name, _ in rows], arguments.validate)
    names, truth = [*map("".join, training)], [*map("".join, scored)]
    clues = [*map(without_vowels, truth)]
    print(f"{len(names):,} names to train on, {len(truth):,} to score")

    torch.manual_seed(arguments.seed)
    library = nn if arguments.nn_gru else fastrnn.torch  # The one line that differs.
    model = Speller(Dictionary([name + END for name in names]), library.GRU, library.GRUCell)
    began = time.perf_counter()
    history = train(model, names)
    print(f"training: {time.perf_counter() - began:.1f} s")

    guesses, attention = restore(model.eval(), clues, likeliest)
    results = {
        "nn.GRU" if arguments.nn_gru else "fastrnn": guesses,
        "commonest vowels": fill_by_counting(names, clues),
    }
    scores = {method: np.mean(np.array(spelt) == truth) for method, spelt in results.items()}
    report("share of names restored exactly", scores, arguments.validate, digits=3)

    shown = range(len(truth))[:: -(-len(truth) // SHOWN)]
    print(f"{'given':12} {'name':16} {'likeliest':16} samples")
    for at in shown:
        samples, _ = restore(model, [clues[at]] * DRAWS, drawn)
        print(f"{clues[at]:12} {truth[at]:16} {guesses[at]:16} {', '.join(samples)}")

    if arguments.plot:
        with panels(arguments.plot, 2) as (top, bottom):
            top.plot(range(1, EPOCHS + 1), history)
            top.set(xlabel="epoch", ylabel="training loss")
            at = max(shown, key=lambda at: len(clues[at]))
            read, written = [*clues[at], "end"], [*guesses[at], "end"][: attention.shape[1]]
            image = bottom.imshow(attention[at, : len(written), : len(read)].T, vmin=0, vmax=1)
            bottom.set_xticks(range(len(written)), written)
            bottom.set_yticks(range(len(read)), read)
            bottom.set(xlabel="letter written", ylabel="letter read")
            bottom.figure.colorbar(image, label="attention")
    print(f"whole run: {time.perf_counter() - STARTED:.1f} s")


if __name__ == "__main__":
    main()
