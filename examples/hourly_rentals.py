"""Many to many: each hour's bike rentals from its hour, its weather and the hour before."""

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

import fastrnn.torch
from common import Array, options, panels, report, rmse, split_by_time
from readers import read_rentals

LAYERS, UNITS, DROPOUT = 3, 128, 0.1
EPOCHS, BATCH, RATE, LARGEST_NORM = 20, 32, 3e-3, 1.0
WEATHER = ["weathersit", "temp", "hum", "windspeed"]
PLOTTED_DAYS = 7


class Forecaster(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.rnn = fastrnn.torch.RNN(inputs, UNITS, LAYERS, batch_first=True, dropout=DROPOUT)
        self.output = nn.Linear(UNITS, 1)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """From [days, 24, inputs] to [days, 24]. The state skips the hours that are masked."""
        states, _ = self.rnn(x, mask=mask)
        rentals: Tensor = self.output(states)[..., 0]
        return rentals


def by_day(table: dict[str, Array], values: Array) -> Array:
    """From one row for each recorded hour to [days, 24, ...], with NaN in the other hours."""
    days = (table["date"] - table["date"][0]).astype(int)
    grid = np.full((days[-1] + 1, 24, *values.shape[1:]), np.nan, np.float32)
    grid[days, table["hr"].astype(int)] = values
    return grid


def train(model: Forecaster, x: Tensor, mask: Tensor, target: Tensor) -> None:
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, EPOCHS)
    for _ in (progress := trange(EPOCHS, unit="epoch")):
        for days in torch.randperm(len(x)).split(BATCH):
            counts = mask[days]
            loss = nn.functional.mse_loss(model(x[days], counts)[counts], target[days][counts])
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), LARGEST_NORM)
            optimiser.step()
            progress.set_postfix(loss=loss.item(), refresh=False)
        schedule.step()


def main() -> None:
    arguments = options(__doc__).parse_args()
    table = read_rentals(arguments.data, "hour.csv", ["hr", *WEATHER, "cnt"])
    actual = by_day(table, table["cnt"])
    before = by_day(table, np.append(np.nan, table["cnt"][:-1]))  # The last hour on record.
    mask = ~np.isnan(before)
    dates = np.unique(table["date"])
    training, scored = split_by_time(len(dates), arguments.validate)
    print(f"{np.isnan(actual).any(axis=1).sum()} of {len(dates)} days lack hours")
    print(f"training up to {dates[training][-1]}, scoring {len(dates[scored])} days after it")

    hours = by_day(table, np.eye(24)[table["hr"].astype(int)])
    measured = np.stack([*(by_day(table, table[name]) for name in WEATHER), before], axis=-1)
    known = measured[training][mask[training]]
    mean, spread = known.mean(axis=0), known.std(axis=0) + 1e-6
    x = np.concatenate([hours, (measured - mean) / spread], axis=-1)  # Masked NaNs do no harm.
    target = (actual - mean[-1]) / spread[-1]

    torch.manual_seed(arguments.seed)
    model = Forecaster(x.shape[-1])
    train(model, *(torch.tensor(array[training]) for array in (x, mask, target)))

    with torch.no_grad():
        output = model.eval()(torch.tensor(x[scored]), torch.tensor(mask[scored])).numpy()
    forecasts = {
        "fastrnn": np.maximum(output * spread[-1] + mean[-1], 0),
        "same as the hour before": before[scored],
    }
    counts, truth = mask[scored], actual[scored]
    scores = {method: rmse(hourly[counts], truth[counts]) for method, hourly in forecasts.items()}
    report("RMSE, in rentals an hour", scores, arguments.validate, digits=1)

    if arguments.plot:
        with panels(arguments.plot, 1) as axes:
            times = dates[scored][:PLOTTED_DAYS, None] + np.arange(24).astype("timedelta64[h]")
            for label, hourly in {"actual": truth, **forecasts}.items():
                shown = np.where(counts, hourly, np.nan)[:PLOTTED_DAYS]
                style = {"color": "black"} if label == "actual" else {"linewidth": 1}
                axes.plot(times.ravel(), shown.ravel(), label=label, **style)
            axes.set(ylabel="rentals")
            axes.legend(ncols=3)


if __name__ == "__main__":
    main()
