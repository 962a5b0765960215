core_sources += files(
  'allowance.c',
  'attention.c',
  'blas.c',
  'cpu.c',
  'experts.c',
  'host_memory.c',
  'kv_pages.c',
  'matmul.c',
  'numa.c',
  'pool.c',
  'products.c',
  'profile.c',
  'rows.c',
  'scalar.c',
  'segment.c',
  'tiers.c',
  'topology.c',
)
core_dependencies += [
  dependency('hwloc', version: '>=2.1', include_type: 'system'),
  dependency('openblas', include_type: 'system'),
]

# The flags must agree with the features that tiers.c asks for.
avx2_flags = ['-mavx2', '-mfma', '-mf16c']
avx512_flags = avx2_flags + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']
cpu_tiers = {
  'avx2': {
    'defines': ['-DTIER_BITS=256', '-DTIER_VNNI=0'],
    'flags': avx2_flags,
  },
  'avxvnni': {
    'defines': ['-DTIER_BITS=256', '-DTIER_VNNI=1'],
    'flags': avx2_flags + ['-mavxvnni'],
  },
  'avx512': {
    'defines': ['-DTIER_BITS=512', '-DTIER_VNNI=0'],
    'flags': avx512_flags,
  },
  'avx512_vnni': {
    'defines': ['-DTIER_BITS=512', '-DTIER_VNNI=1'],
    'flags': avx512_flags + ['-mavx512vnni'],
  },
}
if host_machine.cpu_family() == 'x86_64'
  compact = get_option('b_sanitize') in ['none', ''] ? [] : ['-DTIER_COMPACT']
  foreach name, tier : cpu_tiers
    core_parts += static_library('tier-' + name, 'simd/tier.c',
      c_args: ['-DTIER_INSTALL=kernels_install_' + name, tier['defines'], tier['flags'], compact],
      include_directories: internal_include,
      gnu_symbol_visibility: 'hidden',
      pic: true,
    )
  endforeach
endif
