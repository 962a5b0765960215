if cc.has_header('simde/x86/avx512/dpbusd.h', required: get_option('tests'))
  emulated_tiers = []
  foreach name, tier : cpu_tiers
    emulated_tiers += static_library('emulated-' + name, 'emulated_tier.c',
      c_args: tier['defines'] + ['-DTIER_INSTALL=emulate_' + name, '-Wno-psabi'],
      include_directories: internal_include,
      override_options: ['optimization=1'],
    )
  endforeach
  executable('cpu-kernels', 'bench.c', 'checks.c', 'harness.c', 'samples.c',
    dependencies: core_dependency,
    link_with: emulated_tiers,
  )
endif

executable('cpu-experts-bench', 'bench_experts.c', 'plain_read.c', 'samples.c',
  dependencies: core_dependency,
)
executable('cpu-limits', 'limits.c', 'int8_peak.c', 'plain_read.c', dependencies: core_dependency)

unit_tests += {
  'cpu': {
    'sources': files(
      'samples.c',
      'test_device.c',
      'test_frames.c',
      'test_limits.c',
      'test_numa.c',
      'test_pool.c',
      'test_profile.c',
    ),
  },
}
