# The names that the released docs show. A release adds to them.
functions:
  gpuexp:run: (overrides, *, config_dir=None, config_name=None)
  gpuexp:measure: (fn, **axes)
  gpuexp:load: (*paths)
  gpuexp:compare: (*runs, by=None, clock='wall', threshold=0.05)
  gpuexp:explain: (run, *, confirm=False, out=None)
  gpuexp:show: (run, *, all=False)
  gpuexp:report: (runs, path)
  gpuexp:Stopped: (cause, folder=None)
fields:
  Finding: [run_id, point_id, variant, device, stage, point, cause, symptom, evidence, advice, check, lost_ns, excess_ns,
    covered, status, effect, rank, where, via, operator, kernel, baseline, baseline_point_id, baseline_device, gap_ns, account]
  Comparison: [baseline, candidate, point, baseline_point_id, point_id, stage, clock, baseline_ns, candidate_ns,
    ratio, low, high, verdict, paired, differences, host_part_ns, device_part_ns, device_ratio, axes, reason,
    baseline_peak_bytes, peak_bytes, account, device_low, device_high, device_verdict, device_clock, device_work, baseline_bound, bound, sweep]
  LeftOut: [side, point, reason]
  Check: [name, status, detail]
axes: {op: null, setup: null, stmt: null, stages: null, before: null, after: null, reference: null, shape: 512x384,
  dtype: float32, device: auto, pinned: false, layout: contiguous, fill: random, gap: 0.0, wait: sleep, burst: 1,
  sync: both, backlog: 0.0, cache: warm, prime: none, threads: null, gc: enabled, flags.tf32: null, flags.cudnn_benchmark: false,
  flags.deterministic: false, flags.flush_denormal: false, flags.grad: true, flags.autocast: false, flags.compile: false,
  flags.cuda_graph: false}
settings: {processes: '5', rounds: '10', warmup: auto, samples: auto, budget: auto, isolation: shared, clocks: '[wall,device]',
  evidence: 'true', seed: '0', timeout: 300s, parallel: 'false', shards: auto, label: '',
  out: '', dry_run: 'false', trace: auto, threshold: 5%}
causes: [context_init, compile, cpu_throttle, gc, preempted, new_shape, first_use, allocator, page_faults, gpu_throttle,
  queued_work, implicit_sync, unsynchronized, other_stream, launch_bound, slow_copy, idle_device, idle_host, neighbor,
  drift, unexplained, data_wait, gil, io, extra_work, extra_copy, kernel_choice, slower_op, python, wrong_result,
  input_changed, validation, rank_wait, memory_growth]
machine: [format, host.cpu_name, host.cpus, host.cpu_quota_cores, host.numa_nodes, host.memory_bytes, host.system,
  gpus.name, gpus.uuid, gpus.capability, gpus.memory_bytes, gpus.l2_bytes, gpus.multiprocessors, gpus.nvml, gpus.driver,
  gpus.other_users, gpus.numa_node, gpus.max_sm_clock_mhz, gpus.power_limit_w, software.gpuexp, software.python,
  software.torch, software.numpy, software.cuda, software.cudnn, software.architectures, flags.threads, flags.cpus,
  flags.gc, flags.gc_thresholds, flags.tf32_matmul, flags.tf32_cudnn, flags.matmul_precision, flags.attention, flags.default_device,
  flags.mkldnn, flags.cudnn, flags.cudnn_benchmark, flags.deterministic, flags.flush_denormal, flags.grad, flags.autocast,
  flags.default_dtype, environment, devices.cuda.host_dispatch_ns, devices.cuda.page_fault_ns, devices.cuda.wall_floor_ns,
  devices.cuda.device_floor_ns, devices.cuda.kernel_floor_ns, devices.cuda.ceilings_gbps.copy, devices.cuda.ceilings_gbps.memory,
  devices.cuda.ceilings_gbps.h2d, devices.cuda.ceilings_gbps.d2h, devices.cuda.pcie_generation, devices.cuda.pcie_width,
  devices.cuda.pcie_max_generation, devices.cuda.pcie_max_width, sources]
columns:
  points:
    string: [run_id, point_id, sweep, label, variant, stage, op, setup, stmt, stages, before, after, reference,
      shape, dtype, device, layout, fill, wait, sync, cache, prime, gc, args, flags, env, status, reason, device_stream,
      device_reason, kernel_reason, path, strides, isolation, start_method, process_state, gpu_name, gpu_uuid, cpu_name,
      driver_version, cuda_version, cudnn_version, torch_version, python_version, gpuexp_version, pcie_link]
    bool: [pinned]
    double: [gap_s, backlog_s, first_ns, call_median_ns, call_low_ns, call_high_ns, call_geomean_ns, call_spread,
      wall_median_ns, wall_low_ns, wall_high_ns, wall_geomean_ns, wall_spread, device_median_ns, device_low_ns,
      device_high_ns, device_geomean_ns, device_spread, kernel_median_ns, kernel_low_ns, kernel_high_ns, kernel_geomean_ns,
      kernel_spread, wall_p99_ns, wall_max_ns, gbps, ceiling_gbps, tflops, max_abs_error, max_rel_error, host_loop_ns,
      wall_floor_ns, device_floor_ns, kernel_floor_ns, host_dispatch_ns, page_fault_ns]
    int64: [burst, threads, n, processes, bytes, flops, group]
  samples:
    string: [run_id, point_id, device, stage, phase]
    int64: [process, round, seq, position, start_ns, call_ns, wall_ns, device_ns, kernel_ns, thread_cpu_ns, system_cpu_ns,
      runqueue_ns, minor_faults, major_faults, voluntary_switches, involuntary_switches, gc_ns, gc_generation, result_numel,
      counters_span_ns, process_cpu_ns, pool_runqueue_ns, throttled_ns, device_mallocs, device_frees, allocator_retries,
      compilations, context_inits, sm_clock_mhz, memory_clock_mhz, pstate, throttle_reasons]
    bool: [first_in_process, busy_at_start, busy_at_stop, counters_exact]
  kernels:
    string: [run_id, point_id, device, stage, name, kind]
    double: [count, time_ns, bytes]
point_ids:
  +sweep=async_sum device=cuda: [53333c6a11a77532, c1c75aaad483601a, 928291ed4d568ccf, 896ebe72e0947779, 358f31fa32a69a7f,
    63281b9fc8d813a0, 10dcbc59d7c27061, 5cc6c1e97055858d, 7cde3b18fcf5b3eb, b504f96997de157e, e59ee8bca514dcc4,
    acc35c84a93f304a, 33da77b904ee2072, b3dca93566dae3ed, b9beedf9eeed46b1, 5b8f31e3a9a3ad9d]
  +sweep=cold_start device=cuda: [0c7e5ab275b267f1, ed3b3afce86e4523, 1b1b694df2a4377f, ef5ce4b287502fa1]
  +sweep=conv2d device=cuda: [eb068d33a25dd283, 97566e7c63cdeaa4, 2cf863dc566ebf00, 0f12d6b3a38b2c69, 6d0f10397a35275f,
    416686530007a521, b23af36a0cfccba1, 868ed9ff5b64a2aa, e63e7c524a67c9bd, 6d60f877186b9632, 691e4920d13cb920,
    bd075a97fb52e4f0]
  +sweep=conv_neighbors device=cuda: [63674aa55eb0d54b, 6a62f5f6b4eecf43, 6d6e569b2254920e, 9a2ddb7b33d8c4a3, 084d7e9136ee722a,
    f20466e722e1500d]
  +sweep=d2h_copy device=cuda: [0764297febbe0efa, 9d4f52dd9a68ecee, fc3d52aa08796098, e45faf5c371aae40, 636e22a9cd3fc644,
    bf39af72b6761b6a, 8a48b3d9635e1047, dc09b6adbf6b8ccf, 325defd8919e1faf, 8d1d6288f330ca0e, 0dfccf1ea822badc,
    8fbb8cf2dd3b930e, 371ad2e90b0ce466, 682c423862326d2e, b465fa528eef7811, ec814a9b6f5c3745, bf177ec17b636823,
    050765899732131b, 2497e50161720730, 272d722e2435b56c]
  +sweep=h2d_copy device=cuda: [f1610d7afb8fa926, e4c8c6c4617bf9c4, b91f544e87becafd, 1f88592e66768c2f, 01b0fc47b7d2d7a0,
    faaa8ee767e939c6, 2a369ae74caba09f, 5b4cb81589705209, 9eb5796eec969575, 131028e71e0a7ece, 912b02b67d285331,
    db2307bf9c204de8, 6a5ead34c80c7236, 10250f863ab516bb, aa691bd5a74ed812, d892134548c53154, 26e0df1bdd4d0839,
    3eddfda0627222a1, 923378654854ca3c, bc48725fdc4d018f, 611df311b73d6304, 1ddb27013cf917c8, 9305f0f22bab4f34,
    32dc00c94435767c, ed2daab2ecec10dc, 5744bf7319dbe494, d9407ce5e2d5fa12, b1736f78f252feb1, c0e534bbe33b425c,
    884fd5da2ea819d8, 16f8bb9f69ad5a42, c3d0ea68b2b244c2, 756f2f41b4a81391, 279b904479fdfc0e, f2bd62cf51db7afa,
    fa1d89024e3d7da4, feaca0461c84e73a, 8dbc49de7abd5de4, 644560ffcc2e5114, cdbad3571982b7fd, 1c141ca4924e89b4,
    2ddf871e7c1c4969, 2f4d966489cf14f7, dddfb794b19b0a99, a2a88699127ce77a, 65684ee2f8acc127, 53332f043a789e9b,
    a388ae07c1cfd4b3, a9e2bf81e1e0a313, 6ce3a151f9104652]
  +sweep=h2d_spikes device=cuda: [6664fbc61231bf88, 27785833c2e91875, 848dcefbc46ef1cc, 88e968e89674ab30, 51cc0e05aae06a86,
    46dde08cea6e4b4b, 2d22f87a8a32ead0, a13846ac6a02643f, 25caf867a54d501d, 47f3fa29f36c93a4, 6ba5e15bac8c9ead,
    b4ecc328131d75bf, 73e07c88c087c070, 2c008672db56e31d, 519487597e84060f, aaef92709c50f0a3]
  +sweep=idle_gap device=cuda: [710fe2900fe18d19, 7114ed712c5bb904, 6f6c481156bf52ee, 31c482fb4d02a605, ce96c10673307ba7,
    84125811ec5d033e, dda96cde7938a81f, 015aa54a14990f27]
  +sweep=matmul device=cuda: [a130138e8c5b8495, e8d5fcd7a6779490, b64d72dd948d9536, 6f36227664c5bc72, cf1997a78214807f,
    69a9cb78dde67ade, feb81258620e8db2, 308ce893b79a07ae, 3ebbc01c77dc49f1]
  op=add device=cpu,cuda: [b69e105dc7a80f7e, ef5755dba5cb4c95]
  op=attention device=cpu,cuda: [9486e315f02a1f60, 9486e16def9e91c0]
  op=conv2d device=cpu,cuda: [b5ed7105e57c9fac, eb068d33a25dd283]
  op=d2d device=cpu,cuda: [98bf1b618801ecc5, f221c9126a3d1e83]
  op=d2h device=cpu,cuda: [37f9adf77522e36a, 325defd8919e1faf]
  op=from_numpy device=cpu,cuda: [87210ebe95272d11, b6f9e59e6ef492d1]
  op=h2d device=cpu,cuda: [1bb40efb6476b760, f5da437d479b5a69]
  op=image_pipeline device=cpu,cuda: [d7f64d7e85c020f7, 3ee96ece7eab5ca5]
  op=index device=cpu,cuda: [cc753f0103843b10, 62a3676e4c848a7b]
  op=index_copy device=cpu,cuda: [5a564e959de262df, 7758f9c64fd3c85a]
  op=index_select device=cpu,cuda: [4af8b7a1dea0cd66, e4824a434432890d]
  op=matmul device=cpu,cuda: [938e3bd82796cabc, d7212c4eddb311c1]
  op=noop device=cpu,cuda: [58ce6c43c390d8bb, 5e745a34ae604c76]
  op=sum device=cpu,cuda: [f44a9541be613a23, 5c4e65c5a8239ba4]
  op=topk device=cpu,cuda: [39060c5b4cfbe18f, 8a9959367e1069ed]
  op=h2d +shapes=images: [5c1fdd0634951775, bc481aa854504793, 3b480f1d03776b19]
  op=h2d +shapes=ladder: [8a047f2a9565e746, 3b22d63ee43ec788, 92f93bbbb6860a00, 01a3bba6c7db0bcc, a89fc5951a258a4b,
    6968802e19c44677, 61b0cf7d07137bdf, 1f124bb895a02240, 52b63b659785d41e]
  op=h2d +shapes=small: [8a047f2a9565e746, 92f93bbbb6860a00, a89fc5951a258a4b]
  op=h2d +shapes=squares: [8cf609b4f2c12f37, 75dbebefb394a70e, edec8ae4ff658203]
  op=h2d +shapes=transfers: [8a047f2a9565e746, 92f93bbbb6860a00, 4ce5840ffc185571, 61b0cf7d07137bdf, 52b63b659785d41e]
  op=h2d +dtypes=floats: [4ce5840ffc185571, c221d89b6bfe049c, 919218ac77d6cfbd]
  op=h2d +dtypes=integers: [19ad51d89a9fc8e1, f0116882f2d25f12, 6665954a0808fbbb]
  op=h2d +dtypes=single_half: [4ce5840ffc185571, c221d89b6bfe049c]
  op=h2d +devices=both: [1bb40efb6476b760, 4ce5840ffc185571]
  op=h2d +devices=cpu: [1bb40efb6476b760]
  op=h2d +devices=cuda: [f5da437d479b5a69]
  op=h2d +memory=both: [4ce5840ffc185571, f6d7edcd0fd6fc22]
  op=h2d +memory=pageable: [4ce5840ffc185571]
  op=h2d +memory=pinned: [f6d7edcd0fd6fc22]
  op=h2d +gaps=long: [4ce5840ffc185571, 27f0015ea0fb557e, 6f994a49f6bec08d, b738fd671cd8f1e1, 15005f32071ca203]
  op=h2d +gaps=none: [4ce5840ffc185571]
  op=h2d +gaps=short: [4ce5840ffc185571, 27f0015ea0fb557e]
  op=h2d device=cuda shape=8x8,16MiB: [21d5d3bed1be7bd0, a236d9b5e69c9e9b]
  op=h2d device=cuda dtype=fp16,int64: [eab1497f59b86241, 96eac8b48e747fac]
  op=h2d device=cuda pinned=true: [246ad6a2ef9e68d7]
  op=h2d device=cuda layout=strided,transposed,channels_last: [f3326f68bc415639, fbf7112ba2f8e3d2, 4457be74c7d4497a]
  op=h2d device=cuda fill=zeros,ones: [8aab253346b44a33, a69ebc12e0572381]
  op=h2d device=cuda gap=10ms,5s: [89d252c9333f5483, 466fd1d3fcf2739c]
  op=h2d device=cuda wait=spin: [277a1fc4bda8267e]
  op=h2d device=cuda burst=5: [1cb318268dde873f]
  op=h2d device=cuda sync=before,after,none: [28fddb79d85f4783, 98a408e562dba801, 76ac6ae926579518]
  op=h2d device=cuda backlog=20ms: [aa308d25e852a1fa]
  op=h2d device=cuda cache=cold: [e860170395454a93]
  op=h2d device=cuda prime=context,call: [21687848473fe9dc, 8267ac51b5b0ac93]
  op=h2d device=cuda threads=1,4: [313f6941a903c178, 778990ec52260927]
  op=h2d device=cuda gc=disabled,frozen: [476c1b8851ce5ee3, 00f621c1bea07cba]
  op=h2d device=cuda flags.tf32=true,false: [b74ddaf12d444404, 62eb4e00c5d2176e]
  op=h2d device=cuda flags.cudnn_benchmark=true: [a9961b93ed84bbf2]
  op=h2d device=cuda flags.deterministic=true: [a62f27fac23a1e2e]
  op=h2d device=cuda flags.flush_denormal=true: [c43bb0fb25611902]
  op=h2d device=cuda flags.grad=false: [1e4615612315978d]
  op=h2d device=cuda flags.autocast=true,float16,bf16: [364fa0caecb4a82b, 851a36f50a98361f, 099f9aa37a0ebefe]
  op=h2d device=cuda flags.compile=true,reduce-overhead: [fb7c4358366afc11, 84f4b954b04eef9e]
  op=h2d device=cuda flags.cuda_graph=true: [022e92e153521c4e]
  op=h2d device=cuda env.OMP_NUM_THREADS=1: [a63138f279f62e1b]
  op=h2d device=cuda args.dest=fresh,reused: [f5da437d479b5a69, 611df311b73d6304]
  op=h2d device=cuda args.non_blocking=true: [8d6c05cddfedd0d0]
  op=h2d device=cuda setup=a=1: [e176542d8fdbcd21]
  op=h2d device=cuda before=x+1: [b12f6f50dcbbcb80]
  op=h2d device=cuda after=result: [61aa7e20cbe6de77]
  op=h2d device=cuda reference=host: [0eb8dfe3e3e6379e]
  stmt=x+n args.n=1,1.0,true,text,'1',[1,2],null device=cuda: [0af0555878ce054a, f2fbebf74a4634bf, 30a72913505fa16a,
    8bd90b18de81d37d, 4d86cc05bf856e4f, c7ec0164dd66dd30, ee1a41c9ab11f506]
  stages.a=x+1 stages.b=x+2 device=cuda: [c554f0ac908d40ae]
  op=my.ops:scale args.by=2 device=cuda: [51f85db3c6a94e30]
