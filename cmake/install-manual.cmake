# Installs the manual so that its links still work.
#
# The pages keep the layout of the checkout, and each file that they link to is copied to the same
# relative place. A link to a folder of sources would bring the whole tree, so only its text stays.
# It runs at install time, with `source`, `scratch` and `doc_dir` set by package.cmake.

cmake_policy(VERSION 3.21)
cmake_path(ABSOLUTE_PATH doc_dir BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")

file(GLOB pending RELATIVE "${source}" "${source}/README.md" "${source}/CONTRIBUTING.md"
     "${source}/CHANGELOG.md"
     "${source}/docs/*.md")
set(known ${pending})
while(pending)
  list(POP_FRONT pending name)
  cmake_path(GET name PARENT_PATH folder)
  if(NOT name MATCHES "\\.md$")
    file(INSTALL "${source}/${name}" DESTINATION "${doc_dir}/${folder}")
    continue()
  endif()

  file(READ "${source}/${name}" text)
  # A square bracket in an item would keep CMake from splitting the list of matches.
  string(REPLACE "](" "<link>" marked "${text}")
  string(REGEX MATCHALL "<link>[A-Za-z0-9_./-]+[#)]" links "${marked}")
  foreach(link IN LISTS links)
    string(REGEX REPLACE "^<link>(.*).$" "\\1" link "${link}")
    cmake_path(APPEND folder "${link}" OUTPUT_VARIABLE target)
    cmake_path(NORMAL_PATH target)
    if(IS_DIRECTORY "${source}/${target}")
      string(REPLACE "." "\\." pattern "${link}")
      string(REGEX REPLACE "\\[([^]]*)\\]\\(${pattern}\\)" "\\1" text "${text}")
    elseif(EXISTS "${source}/${target}" AND NOT target IN_LIST known)
      list(APPEND known "${target}")
      list(APPEND pending "${target}")
    endif()
  endforeach()
  file(WRITE "${scratch}/${name}" "${text}")
  file(INSTALL "${scratch}/${name}" DESTINATION "${doc_dir}/${folder}")
endwhile()
