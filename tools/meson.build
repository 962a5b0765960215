subdir('examples')
subdir('runmodel')
