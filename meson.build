# The libraries, for projects that are built with Meson. The programs are built with CMake.
#
# What each library is made of is written once, in src/CMakeLists.txt. The first half of this file
# reads the calls there, and the second makes a dependency of each library's name.

project('again', 'c', meson_version: '>=1.0',
        version: run_command('scripts/version', check: true).stdout().strip())

fs = import('fs')
soversion = fs.read('cmake/parts.cmake').split('SOVERSION ')[1].split()[0]

text = ''
foreach line : fs.read('src/CMakeLists.txt').split('\n')
  text += line.split('#')[0].replace('"', '') + ' '
endforeach

outside = {'-pthread': dependency('threads')} # by the word that LINK has for each
recipes = {} # each library's arguments, by keyword
foreach call : text.split(')')
  words = call.replace('(', ' ').split()
  if call.strip().startswith('again_find(')
    module = words[2].split('>=')
    found = dependency(module[0], version: '>=' + module[1], required: false,
                       not_found_message: 'Left out: @0@, for want of @1@ (package @2@)'.format(
                         words[4].strip(','), words[2], words[3]))
    outside += {'PkgConfig::' + words[1]: found}
  elif call.strip().startswith('again_library(')
    recipe = {'NAME': [], 'DESCRIPTION': [], 'HEADERS': [], 'SOURCES': [], 'PARTS': [], 'LINK': [],
              'REQUIRES': [], 'REQUIRES_PRIVATE': []}
    keyword = 'NAME'
    foreach word : words
      if word in recipe
        keyword = word
      else
        recipe += {keyword: recipe[keyword] + word}
      endif
    endforeach
    recipes += {words[1]: recipe}
  endif
endforeach

stands_alone = not meson.is_subproject()
include = include_directories('include')
flags = ['-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64',
         '-DAGAIN_VERSION="@0@"'.format(meson.project_version())]
link_flags = []
# A library's calls to its own functions are direct, as they always are on macOS.
if host_machine.system() != 'darwin'
  flags += ['-fno-semantic-interposition', '-fno-plt']
  link_flags += '-Wl,-Bsymbolic'
endif
kinds = {'shared': ['shared'], 'static': ['static'],
         'both': ['shared', 'static']}[get_option('default_library')]

made = {} # each dependency, by name and kind
shared_files = []
foreach name, recipe : recipes
  sources = []
  foreach source : recipe['SOURCES']
    sources += 'src' / source
  endforeach
  headers = []
  includes = []
  foreach header : recipe['HEADERS']
    headers += 'include/again' / header
    includes += '#include <again/@0@>'.format(header)
  endforeach
  exports = name + '-exports.h'
  configure_file(input: 'cmake/exports.h.in', output: exports,
                 configuration: {'includes': '\n'.join(includes)})

  foreach kind : kinds
    needs = []
    foreach part : recipe['PARTS']
      needs += made[part + kind]
    endforeach
    foreach word : recipe['LINK']
      needs += outside[word]
    endforeach
    has_all = true
    foreach need : needs
      has_all = has_all and need.found()
    endforeach

    result = dependency('', required: false)
    if has_all
      target = build_target(name, sources, target_type: kind + '_library',
                            kwargs: kind == 'shared' ? {'soversion': soversion} : {},
                            c_args: flags + ['-include', meson.current_build_dir() / exports],
                            link_args: link_flags, include_directories: include,
                            gnu_symbol_visibility: 'hidden', override_options: ['c_std=c11'],
                            dependencies: needs,
                            build_by_default: stands_alone, install: stands_alone)
      result = declare_dependency(link_with: target, include_directories: include,
                                  dependencies: needs)
      if kind == 'shared'
        shared_files += target.full_path()
      endif
      if stands_alone and kind == kinds[0]
        install_headers(headers, subdir: 'again')
        import('pkgconfig').generate(target, description: ' '.join(recipe['DESCRIPTION']),
                                     requires: recipe['PARTS'] + recipe['REQUIRES'])
      endif
    endif
    made += {name + kind: result}
    meson.override_dependency(name, result, static: kind == 'static')
  endforeach
endforeach

# Meson builds whatever it is to install, linked or not, so a subproject installs by a script.
if not stands_alone and shared_files.length() > 0
  meson.add_install_script('scripts/meson-install-linked', get_option('libdir'), shared_files,
                           install_tag: 'runtime')
endif
