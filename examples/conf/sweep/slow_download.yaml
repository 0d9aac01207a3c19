# pytorch/pytorch#52718
description: Why is a download so much slower than an upload?
grid:
  shape: 64MiB
variants:
  upload: {op: h2d}
  download_fresh: {op: d2h, args.dest: fresh}
  download_reused: {op: d2h, args.dest: reused}
  download_pinned: {op: d2h, args.dest: reused, pinned: true}
