subdir('chat')
subdir('openai')
subdir('sampling')

unit_tests += {
  'engine': {
    'sources': files('answers.c', 'test_batching.c', 'test_engine.c', 'test_offloading.c'),
    'needs_model': true,
  },
  'pages': {'sources': files('test_pages.c')},
}

executable('requests-bench', 'bench_requests.c', include_directories: internal_include, link_with: libtandem)
