# The static library, and what tells other builds how to use the installed ones.

# Hidden symbols still collide in an archive. Joined into one object, they can be made local.
joined = custom_target('tandem-joined.o',
  input: core,
  output: 'tandem-joined.o',
  command: [
    cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@',
    cc.get_id() == 'gcc' ? ['-flinker-output=nolto-rel'] : [], # objcopy cannot edit LTO's bytecode
    '-Wl,--whole-archive', '@INPUT@', '-Wl,--no-whole-archive',
  ],
)
localised = custom_target('tandem.o',
  input: joined,
  output: 'tandem.o',
  command: [
    find_program('objcopy'), '--localize-hidden', '--wildcard', '--keep-global-symbol=tandem_*',
    '@INPUT@', '@OUTPUT@',
  ],
)
libtandem_static = static_library('tandem', localised, link_language: 'c', install: true)

install_headers(meson.project_source_root() / 'include' / 'tandem.h')
install_data(meson.project_source_root() / 'LICENSE',
  install_dir: get_option('datadir') / 'licenses' / 'tandem',
)
install_data(meson.project_source_root() / 'configs' / 'placement.schema.json')

libdir_from_program = '$ORIGIN'
foreach level : get_option('bindir').split('/')
  libdir_from_program = libdir_from_program / '..'
endforeach
libdir_from_program = libdir_from_program / get_option('libdir')

# As flags, not as Requires.private: that would pull in what these libraries need when they are
# static themselves (libudev, libgfortran), which their packages do not install.
packages = []
foreach needed : core_dependencies
  if needed.type_name() == 'pkgconfig' and needed.name() not in packages
    packages += needed.name()
  endif
endforeach
static_flags = run_command(find_program('pkg-config', 'pkgconf'), '--libs', packages,
  env: get_option('pkg_config_path').length() == 0 ? {} : {
    'PKG_CONFIG_PATH': ':'.join(get_option('pkg_config_path')),
  },
  check: true,
).stdout().split() + ['-lm', '-ldl', '-pthread']

import('pkgconfig').generate(
  name: 'Tandem',
  filebase: 'tandem',
  description: 'Runs language models on the CPU and the GPUs together',
  libraries: ['-L${libdir}', '-ltandem'],
  libraries_private: static_flags,
)

foreach name : ['tandem-config.cmake', 'tandem-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'ABI_VERSION': abi_version,
      'POINTER_SIZE': cc.sizeof('void *'),
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'STATIC_FLAGS': ';'.join(static_flags),
    },
    install_dir: get_option('libdir') / 'cmake' / 'tandem',
  )
endforeach
