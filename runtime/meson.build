subdir('chat')
subdir('openai')
subdir('sampling')

core_sources += files(
  'api_hub.c',
  'api_reports.c',
  'api_requests.c',
  'api_sequences.c',
  'api_text.c',
  'batcher.c',
  'blueprint.c',
  'config.c',
  'engine.c',
  'events.c',
  'generation.c',
  'outlet.c',
  'pages.c',
  'prefix_tree.c',
  'runner.c',
  'scheduler.c',
)
