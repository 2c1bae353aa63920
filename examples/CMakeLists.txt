function(again_example name)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

again_example(flaky_service)
again_example(ask again)
