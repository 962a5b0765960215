core_sources += files(
  'chat_completion.c',
  'envelope.c',
  'fields.c',
  'json_text.c',
  'query.c',
  'reply.c',
  'submit.c',
  'text_completion.c',
  'token_queue.c',
  'unsupported.c',
)
