"""Every built-in op beside a result that is worked out another way, in float64 on the CPU."""

SWEEP = """
grid:
  setup: |
    def n(t): return t.double().cpu().numpy()
    def convolved(x, weight, bias):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(n(x), [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        return np.einsum("bchwij,ocij->bohw", windows, n(weight)) + n(bias)[:, None, None]
    def attended(q, k, v, causal):
        scores = np.exp(n(q) @ n(k).swapaxes(-1, -2) / q.shape[-1] ** 0.5)
        scores = np.tril(scores) if causal else scores
        return scores / scores.sum(-1, keepdims=True) @ n(v)
    def scattered(x, indices, source):
        out = n(x)
        out[:, indices.tolist()] = n(source)
        return out
    def largest(x, k):
        order = np.argsort(-n(x))[..., :k]
        return torch.tensor(np.take_along_axis(n(x), order, -1)), torch.tensor(order.copy())
  shape: 2x4x6x8
  layout: [contiguous, strided, transposed, channels_last]
  flags.tf32: false
variants:
  h2d: {op: h2d, args.dest: [fresh, reused], args.non_blocking: [false, true], reference: n(host)}
  d2h: {op: d2h, args.dest: [fresh, reused], args.non_blocking: [false, true], reference: n(x)}
  d2d: {op: d2d, args.dest: [fresh, reused], reference: n(x)}
  from_numpy: {op: from_numpy, args.cast: [before, after], args.source: float64, dtype: float16}
  channels: {op: from_numpy, args.channels: 3}
  index: {op: index, args.count: 2, reference: "n(x)[indices.tolist()]"}
  index_select: {op: index_select, args.count: 3, reference: "n(x)[:, indices.tolist()]"}
  index_copy: {op: index_copy, args.count: 3, reference: "scattered(x, indices, source)"}
  sum: {op: sum, args.read: [false, true], reference: n(x).sum()}
  topk: {op: topk, args.k: 3, reference: "largest(x, 3)"}
  add: {op: add, reference: n(x) + n(y)}
  matmul: {op: matmul, args.n: 5, reference: n(x) @ n(w)}
  conv2d: {op: conv2d, args.out_channels: 3, reference: "convolved(x, weight, bias)"}
  attention: {op: attention, args.causal: [false, true], reference: "attended(x, keys, values, causal)"}
  image_pipeline: {op: image_pipeline, shape: 8x6, layout: contiguous}
"""


def assert_all_agree(run):
    rows = run.points.to_pylist()
    assert [(row["variant"], row["reason"]) for row in rows if row["status"] != "ok"] == []
    errors = [(row["variant"], row["layout"], row["max_abs_error"]) for row in rows if row["reference"]]
    assert len(errors) >= 80
    assert [error for error in errors if not error[2] < 1e-4] == []
