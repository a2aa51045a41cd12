"""Characters to a class: which language is a surname from?"""

# ruff: noqa: E402
import time

STARTED = time.perf_counter()  # Before the imports, which are part of the whole run.

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

import fastrnn.torch
from common import Array, options, panels, report, split_by_text
from readers import read_surnames
from tokens import Dictionary, naive_bayes

EMBEDDING, UNITS = 32, 64
EPOCHS, BATCH, RATE = 10, 256, 1e-2
SMOOTHING = 0.03  # Of naive Bayes.


class Classifier(nn.Module):
    def __init__(self, letters: int, languages: int, rnn: type[nn.Module]) -> None:
        super().__init__()
        self.embedding = nn.Sequential(nn.Embedding(letters, EMBEDDING), nn.Dropout(0.1))
        self.rnn = rnn(EMBEDDING, UNITS, batch_first=True, bidirectional=True)
        self.output = nn.Sequential(nn.Dropout(0.3), nn.Linear(2 * UNITS, languages))

    def forward(self, codes: Tensor, lengths: Tensor) -> Tensor:
        """From [B, T] letters to a score for each language."""
        packed = nn.utils.rnn.pack_padded_sequence(
            self.embedding(codes), lengths, batch_first=True, enforce_sorted=False
        )
        _, (forward, backward) = self.rnn(packed)  # The states after reading each name each way.
        scores: Tensor = self.output(torch.cat([forward, backward], dim=1))
        return scores


def train(model: Classifier, codes: Tensor, lengths: Tensor, labels: Tensor) -> list[float]:
    # Half of the names are Russian. These weights make every language count the same.
    loss_of = nn.CrossEntropyLoss(weight=1 / labels.bincount().clamp(min=1))
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, EPOCHS)
    history = []
    for _ in (progress := trange(EPOCHS, unit="epoch")):
        losses = []
        for batch in torch.randperm(len(labels)).split(BATCH):
            loss = loss_of(model(codes[batch], lengths[batch]), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        schedule.step()
        history.append(float(np.mean(losses)))
        progress.set_postfix(loss=history[-1])
    return history


def fragments(name: Sequence[str]) -> list[str]:
    """What naive Bayes counts: each run of one to three letters, with the name's ends marked."""
    text = f"<{''.join(name)}>"
    return [text[at : at + size] for size in (1, 2, 3) for at in range(len(text) - size + 1)]


def recalls(guesses: Array, truth: Array) -> Array:
    """For each language, the share of its names that are guessed right."""
    return np.array([np.mean(guesses[truth == label] == label) for label in np.unique(truth)])


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--nn-rnn", action="store_true", help="run torch.nn.RNN instead")
    arguments = parser.parse_args()
    languages, rows = read_surnames(arguments.data)
    names, labels, scored, truth = split_by_text(rows, arguments.validate)
    print(f"{len(languages)} languages, {len(names):,} names to train on, {len(scored):,} to score")

    torch.manual_seed(arguments.seed)
    letters = Dictionary(names)
    rnn = nn.RNN if arguments.nn_rnn else fastrnn.torch.RNN  # The one line that differs.
    model = Classifier(letters.size, len(languages), rnn)
    history = train(model, *map(torch.tensor, (*letters.encode(names), labels)))

    with torch.no_grad():
        guesses = model.eval()(*map(torch.tensor, letters.encode(scored))).argmax(1).numpy()
    counted = naive_bayes([*map(fragments, names)], labels, [*map(fragments, scored)], SMOOTHING)
    results = {
        "nn.RNN" if arguments.nn_rnn else "fastrnn": recalls(guesses, truth),
        "naive Bayes": recalls(counted, truth),
        "commonest language": recalls(np.full_like(truth, np.bincount(labels).argmax()), truth),
    }
    scores = {method: shares.mean() for method, shares in results.items()}
    report("balanced accuracy", scores, arguments.validate, digits=3)

    if arguments.plot:
        with panels(arguments.plot, 2) as (top, bottom):
            top.plot(range(1, EPOCHS + 1), history)
            top.set(xlabel="epoch", ylabel="training loss")
            ticks = [languages[label] for label in np.unique(truth)]
            for method, width in zip(results, (-0.4, 0.4), strict=False):
                bottom.bar(ticks, results[method], width, align="edge", label=method)
            bottom.set(ylabel="share guessed right")
            bottom.tick_params("x", rotation=60)
            bottom.legend()
    print(f"whole run: {time.perf_counter() - STARTED:.1f} s")


if __name__ == "__main__":
    main()
