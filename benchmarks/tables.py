"""The benchmark's results as Markdown."""

import statistics
from collections.abc import Mapping
from typing import Any

Row = Mapping[str, Any]

_AVERAGED_TRUNKS = ("recursive", "compact", "small")
_LEGEND = """\
Rates are images a second. Ratios are medians of interleaved rounds, with the lowest and highest.
Compile times and memory are JAX's / PyTorch's; PyTorch's time is its first compiled call, which its
cache shortens. Memory is the peak of one call's temporaries. The share counts the operations of
direct convolutions against the matrix-product rate, so a path that needs fewer can pass 100%."""


def markdown(results: Mapping[str, Any]) -> str:
    machine = results["machine"]
    parts = [
        f"{machine['processor']}, {machine['threads']} threads, JAX {machine['jax']} on "
        f"{machine['devices']} devices, PyTorch {machine['torch']}. Float32 matrix products run at "
        f"{machine['flops'] / 1e9:.0f} GFLOP/s. The comparisons with PyTorch are in "
        f"{machine['precision']}.",
        _LEGEND,
    ]
    for title, rows in (("Training", results["train"]), ("Inference", results["inference"])):
        if rows:
            parts += [f"### {title}", table([_peer_cells(row, machine["flops"]) for row in rows])]
        if ratios := [row["ratio"] for row in rows if row["trunk"] in _AVERAGED_TRUNKS]:
            mean = statistics.geometric_mean(ratios)
            parts.append(
                f"Recursive, compact and small nets: geometric mean {mean:.2f}×, "
                f"lowest {min(ratios):.2f}×."
            )
    if rows := results["onnxruntime"]:
        parts += ["### Arrays, from plain Python", table([_onnxruntime_cells(row) for row in rows])]
    if rows := results["copies"] + results["bfloat16"]:
        parts += ["### Cost of a setting", table([_change_cells(row) for row in rows])]
    return "\n\n".join(parts)


def _peer_cells(row: Row, flops: float) -> dict[str, str]:
    rates, seconds, memory = row["images_per_second"], row["compile_seconds"], row["peak_bytes"]
    peer_seconds = "–" if seconds["peer"] is None else f"{seconds['peer']:.1f}"
    return {
        "Network": row["name"],
        "Batch": str(row["batch_size"]),
        "JAX": f"{rates['jax']:,.0f}",
        "PyTorch": f"{rates[row['peer']]:,.0f} ({row['peer']})",
        "Speed ratio": ratio_cell(row),
        "Compile, s": f"{seconds['jax']:.1f} / {peer_seconds}",
        "Memory, MB": f"{memory['jax'] / 1e6:.0f} / {memory['peer'] / 1e6:.0f}",
        "JAX's share": f"{rates['jax'] * row['direct_flops_per_image'] / flops:.0%}",
    }


def _onnxruntime_cells(row: Row) -> dict[str, str]:
    return {
        "Network": row["name"],
        "Batch": str(row["batch_size"]),
        "Method": f"`{row['method']}`",
        "JAX": f"{row['images_per_second']['jax']:,.0f}",
        "onnxruntime": f"{row['images_per_second']['onnxruntime']:,.0f}",
        "Speed ratio": ratio_cell(row),
    }


def _change_cells(row: Row) -> dict[str, str]:
    return {
        "Network": row["name"],
        "Setting": f"`{row['change']}`",
        "Without": f"{row['images_per_second']['before']:,.0f}",
        "With": f"{row['images_per_second']['after']:,.0f}",
        "Time ratio": ratio_cell(row),
    }


def ratio_cell(row: Row) -> str:
    return f"{row['ratio']:.2f}× ({row['lowest']:.2f}–{row['highest']:.2f})"


def table(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
