"""Time forests of 500 trees beside onnxruntime. This needs scikit-learn and skl2onnx."""

import statistics
import time

import click
import numpy as np
import onnxruntime
import skl2onnx
from sklearn import datasets, ensemble

import onnx_plaidml

TREES, ROUNDS = 500, 7
FORESTS = {
    "random forest": ensemble.RandomForestClassifier(TREES, n_jobs=-1, random_state=0),
    "random forest, depth 8": ensemble.RandomForestRegressor(TREES, max_depth=8, max_features=4),
    "boosting, depth 3": ensemble.GradientBoostingRegressor(n_estimators=TREES, max_features=4),
}


def seconds(session, feeds):
    start = time.perf_counter()
    session.run(None, feeds)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--rows", "counts", multiple=True, default=[10_000, 1], show_default=True)
@click.option("--device", default="CPU", show_default=True)
def main(counts, device):
    x, y = datasets.make_classification(2000 + max(counts), 30, n_informative=12, random_state=0)
    x = x.astype(np.float32)
    click.echo(f"{'':24}{'rows':>8}{'ours, ms':>10}{'onnxruntime':>13}{'ratio':>7}")
    for name, forest in FORESTS.items():
        options = {"zipmap": False} if hasattr(forest, "predict_proba") else None
        model = skl2onnx.to_onnx(forest.fit(x[:2000], y[:2000]), x[:1], options=options)
        data = model.SerializeToString()
        ours = onnx_plaidml.InferenceSession(data, device=device)
        theirs = onnxruntime.InferenceSession(data)
        for rows in counts:
            feeds = {"X": x[2000:][:rows]}
            ours._rep.specialise(feeds)
            got, want = (session.run(None, feeds)[-1] for session in (ours, theirs))
            np.testing.assert_allclose(got, want, atol=1e-4)
            times = []
            for session in ours, theirs:
                time.sleep(0.2)  # until the other's threads have stopped spinning
                times.append(statistics.median(seconds(session, feeds) for _ in range(ROUNDS)))
            figures = f"{times[0] * 1e3:10.3f}{times[1] * 1e3:13.3f}{times[0] / times[1]:7.2f}"
            click.echo(f"{name:24}{rows:8}{figures}")


if __name__ == "__main__":
    main()
