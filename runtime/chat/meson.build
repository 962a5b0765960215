core_sources += files(
  'chat.c',
  'content.c',
  'conversation.c',
  'model_templates.c',
  'prompt_length.c',
  'traits.c',
)
