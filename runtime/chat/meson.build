core_sources += files('chat.c', 'content.c', 'conversation.c', 'model_templates.c', 'traits.c')
