"""Many to one: is a sentence from a review positive or negative?"""

import sys
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

import fastrnn.torch
from common import options, panels, report, split_by_text
from readers import read_reviews, words
from tokens import UNKNOWN, Dictionary, naive_bayes

MOST_WORDS, EMBEDDING, UNITS, DROPOUT = 10_000, 32, 32, 0.5
EPOCHS, BATCH, RATE = 5, 64, 3e-3
SMOOTHING = 1.0  # Of naive Bayes.
SAMPLE = "The service was slow but the food was great and I loved it"


class Critic(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, EMBEDDING, padding_idx=UNKNOWN)
        self.dropout = nn.Dropout(DROPOUT)
        self.rnn = fastrnn.torch.RNN(EMBEDDING, UNITS, bias=False, batch_first=True)  # With tanh.
        self.output = nn.Linear(UNITS, 1)
        # There are too few sentences to learn to remember. So the state starts out as a running
        # sum of the words, and a word starts out meaning almost nothing.
        with torch.no_grad():
            self.rnn.weight_hh_l0.copy_(0.95 * torch.eye(UNITS))
            self.embedding.weight.mul_(0.02)

    def forward(self, codes: Tensor, lengths: Tensor) -> Tensor:
        """From [B, T] words to the probability that each sentence is positive."""
        x = self.dropout(self.embedding(codes[:, : lengths.max()]))
        _, state = self.rnn(x, lengths=lengths)  # The state after each sentence's own last word.
        return torch.sigmoid(self.output(state[0])[:, 0])

    @torch.no_grad()
    def word_by_word(self, dictionary: Dictionary, sentence: Sequence[str]) -> Tensor:
        codes, _ = dictionary.encode([sentence])
        states, _ = self.rnn(self.embedding(torch.tensor(codes)))
        return torch.sigmoid(self.output(states[0])[:, 0])


def train(model: Critic, codes: Tensor, lengths: Tensor, labels: Tensor) -> list[float]:
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    history = []
    for _ in (progress := trange(EPOCHS, unit="epoch")):
        total = 0.0
        for batch in torch.randperm(len(labels)).split(BATCH):
            positive = model(codes[batch], lengths[batch])
            loss = nn.functional.binary_cross_entropy(positive, labels[batch].float())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item() * len(batch)
        history.append(total / len(labels))
        progress.set_postfix(loss=history[-1])
    model.eval()
    return history


def explain(model: Critic, dictionary: Dictionary, sentence: Sequence[str]) -> None:
    if not sentence:
        print("that has no words")
        return
    print("probability of positive after each word")
    for word, positive in zip(sentence, model.word_by_word(dictionary, sentence), strict=True):
        print(f"  {positive:.2f}  {word}{'' if word in dictionary.codes else ' (unknown)'}")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--sentence", type=words, default=SAMPLE, help="follow it word by word")
    parser.add_argument("--ask", action="store_true", help="then follow each line that you type")
    arguments = parser.parse_args()
    if not arguments.sentence:
        parser.error("--sentence has no words")
    rows = read_reviews(arguments.data)
    sentences, labels, scored, truth = split_by_text(rows, arguments.validate)
    dictionary = Dictionary(sentences, MOST_WORDS)
    print(
        f"{len(dictionary.codes):,} words, {len(sentences):,} sentences to train on, "
        f"{len(scored):,} to score"
    )

    torch.manual_seed(arguments.seed)
    model = Critic(dictionary.size)
    history = train(model, *map(torch.tensor, (*dictionary.encode(sentences), labels)))

    with torch.no_grad():
        positive = model(*map(torch.tensor, dictionary.encode(scored))).numpy()
    scores = {
        "fastrnn": np.mean((positive > 0.5) == truth),
        "naive Bayes": np.mean(naive_bayes(sentences, labels, scored, SMOOTHING) == truth),
        "commonest label": np.mean(np.bincount(labels).argmax() == truth),
    }
    report("accuracy", scores, arguments.validate, digits=3)
    explain(model, dictionary, arguments.sentence)

    if arguments.plot:
        with panels(arguments.plot, 2) as (top, bottom):
            top.plot(range(1, EPOCHS + 1), history)
            top.set(xlabel="epoch", ylabel="training loss")
            bottom.plot(model.word_by_word(dictionary, arguments.sentence), marker="o")
            bottom.axhline(0.5, color="grey", linestyle=":")
            bottom.set_xticks(range(len(arguments.sentence)), arguments.sentence, rotation=45)
            bottom.set(ylabel="probability of positive", ylim=(-0.05, 1.05))
    if arguments.ask:
        print("Type a sentence, or an empty line to stop.", flush=True)
        while line := sys.stdin.readline().strip():
            explain(model, dictionary, words(line))


if __name__ == "__main__":
    main()
