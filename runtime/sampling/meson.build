core_sources += files('answer_text.c', 'logprobs.c', 'sampler.c', 'settings.c')
