# The emulator's tests of itself. The kernels are built as the backend's are, in both variants.
selftest_kernels = as_cpp.process(
  'builtins.cu', 'cases.cu', 'fragments.cu', 'graph_bugs.cu', 'loads.cu',
  'memory_bugs.cu', 'stream_bugs.cu', 'thread_bugs.cu', 'tickets.cu',
)
selftest_base = static_library('cuda-emu-selftest-base', base_plain_sources,
  include_directories: internal_include,
  build_by_default: false,
)
foreach suffix, arguments : emulated_kernel_arguments
  shared_library('cases' + suffix, selftest_kernels,
    cpp_args: arguments,
    dependencies: emulator,
    link_with: selftest_base,
    link_args: emulator_link_arguments,
    link_depends: emulator_exports,
    gnu_symbol_visibility: 'inlineshidden',
    build_by_default: not lean,
  )
endforeach
executable('cuda-emu-driver', 'driver.c', dependencies: emulator_options)

unit_tests += {
  'cuda-emu': {'sources': files('test_blas.c', 'test_graphs.c', 'test_runtime.c'), 'dependencies': [emulator]},
}
