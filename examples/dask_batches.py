"""Batch inference over a Dask cluster, with one prepared model on each worker.

pip install '.[dask]'
python examples/dask_batches.py model.onnx inputs.npy outputs.npy [--scheduler ADDRESS]
"""

import contextlib

import click
import numpy as np
from distributed import Client, LocalCluster

from onnx_plaidml import backend


def first_output(rep, batch):
    return rep.run([batch])[0]


def predict(client, rep, rows, batch_size):
    """The model's first output for all the rows."""
    # Each worker unpickles the model once, and so opens its own best device.
    [model] = client.scatter([rep], broadcast=True, hash=False)
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    futures = [client.submit(first_output, model, b) for b in client.scatter(batches, hash=False)]
    return np.concatenate(client.gather(futures))


@click.command(help=__doc__)
@click.argument("model")
@click.argument("inputs")
@click.argument("outputs")
@click.option("--batch-size", default=32, show_default=True)
@click.option("--scheduler", help="Its address. Default: a cluster on this machine.")
@click.option("--workers", default=2, show_default=True, help="Of the cluster on this machine.")
def main(model, inputs, outputs, batch_size, scheduler, workers):
    rep = backend.prepare(model)
    with contextlib.ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            )
        )
        client = stack.enter_context(Client(cluster))
        results = predict(client, rep, np.load(inputs), batch_size)
    np.save(outputs, results)
    click.echo(f"Wrote {len(results)} results to {outputs}")


if __name__ == "__main__":
    main()
