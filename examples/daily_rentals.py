"""Tomorrow's bike rentals from recent days' temperature, rain and rentals, in NumPy alone."""

import numpy as np
from tqdm import trange

import fastrnn
from common import Array, options, panels, report, rmse, split_by_time
from readers import read_rentals

DAYS, UNITS = 14, 6
STEPS, RATE, MOMENTUM = 500, 0.05, 0.9
COLUMNS = ["temp", "weathersit", "cnt"]
RAIN = 3  # The least `weathersit` at which it rains or snows.


class Forecaster:
    """Six relu units read the days in turn. One relu output reads their last state."""

    def __init__(self, mean: float, generator: np.random.Generator) -> None:
        self.layer = fastrnn.Elman.random(3, UNITS, activation="relu", seed=generator)
        self.layer.b_ih = np.full(UNITS, 0.5, np.float32)  # So that every unit starts out active.
        self.weights = generator.uniform(-0.1, 0.1, UNITS)
        self.bias = np.array([mean])  # A relu that starts below zero would never learn.
        self.arrays = [*fastrnn.parameters(self.layer), self.weights, self.bias]

    def forecast(self, last: Array) -> Array:
        rentals: Array = np.maximum(last @ self.weights + self.bias, 0)
        return rentals

    def gradients(self, x: Array, target: Array) -> tuple[float, list[Array]]:
        """The mean squared error, and its gradient for each of `arrays`."""
        out = fastrnn.forward(x, self.layer, sequences=False)
        forecast = self.forecast(out.last)
        error = forecast - target
        doutput = 2 * error * (forecast > 0) / len(target)
        grads = fastrnn.backward(out, dlast=np.outer(doutput, self.weights), input_grad=False)
        dlayer = fastrnn.parameters(grads.layers)
        return np.mean(error**2), [*dlayer, doutput @ out.last, doutput.sum()]


def train(model: Forecaster, x: Array, target: Array) -> None:
    """Gradient descent with momentum, on all the training days at once."""
    velocities = [np.zeros_like(array) for array in model.arrays]
    for _ in (progress := trange(STEPS, unit="step")):
        loss, gradients = model.gradients(x, target)
        for array, gradient, velocity in zip(model.arrays, gradients, velocities, strict=True):
            velocity[:] = MOMENTUM * velocity + gradient
            array -= RATE * velocity
        progress.set_postfix(loss=loss, refresh=False)


def days_before(series: Array) -> Array:
    """[DAYS, B]: for each of the B days to forecast, the values on the days that lead up to it."""
    return np.stack([series[day : day - DAYS] for day in range(DAYS)])


def main() -> None:
    arguments = options(__doc__).parse_args()
    table = read_rentals(arguments.data, "day.csv", COLUMNS)
    dates, actual = table["date"][DAYS:], table["cnt"][DAYS:]
    training, scored = split_by_time(len(dates), arguments.validate)
    print(f"training up to {dates[training][-1]}, scoring {len(dates[scored])} days after it")

    temperature, weather, rentals = (days_before(table[column]) for column in COLUMNS)
    # Rentals grow over the years, so later counts exceed those of the training days. Multiples
    # of the recent mean stay in range.
    recent = rentals.mean(axis=0).clip(min=1)
    x = np.stack([temperature, weather >= RAIN, rentals / recent], axis=-1)  # [DAYS, B, 3]
    x -= x[:, training].mean(axis=(0, 1))
    target = actual / recent

    model = Forecaster(target[training].mean(), np.random.default_rng(arguments.seed))
    train(model, x[:, training], target[training])

    last = fastrnn.forward(x[:, scored], model.layer, sequences=False, save=False).last
    forecasts = {
        "fastrnn": recent[scored] * model.forecast(last),
        "same as yesterday": rentals[-1, scored],
        f"mean of the last {DAYS} days": recent[scored],
    }
    scores = {method: rmse(forecast, actual[scored]) for method, forecast in forecasts.items()}
    report("RMSE, in rentals a day", scores, arguments.validate, digits=0)

    if arguments.plot:
        with panels(arguments.plot, 2, sharex=True) as (top, bottom):
            top.plot(dates[scored], actual[scored], color="black", label="actual")
            for method, forecast in forecasts.items():
                top.plot(dates[scored], forecast, linewidth=1, label=method)
            top.set(ylabel="rentals")
            top.legend()
            states = bottom.pcolormesh(dates[scored], range(1, UNITS + 1), last.T)
            bottom.set(ylabel="unit")
            bottom.figure.colorbar(states, label="the state behind each forecast")


if __name__ == "__main__":
    main()
