find_package(Threads REQUIRED)
again_find(CMOCKA cmocka libcmocka-dev "the unit tests")

# Tests link the shared libraries, so they see only what users see.
function(again_test name)
  add_executable(test_${name} unit/test_${name}.c)
  target_link_libraries(test_${name} PRIVATE again PkgConfig::CMOCKA Threads::Threads m ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 120)
endfunction()

if(CMOCKA_FOUND)
  foreach(name backoff breaker budget budget_file call classify duration policy retry_after run)
    again_test(${name})
  endforeach()
endif()

if(TARGET again-curl)
  add_executable(curl_driver drivers/curl_driver.c)
  target_link_libraries(curl_driver PRIVATE again-curl)
endif()

if(AGAIN_FUZZ)
  set(AGAIN_FUZZ_SECONDS 5 CACHE STRING "How long each fuzz target runs")
  function(again_fuzz name library)
    add_executable(fuzz_${name} fuzz/fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ${library})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} -max_total_time=${AGAIN_FUZZ_SECONDS}
             -dict=${CMAKE_CURRENT_SOURCE_DIR}/fuzz/words.dict)
  endfunction()

  foreach(name duration policy retry_after)
    again_fuzz(${name} again-static)
  endforeach()
endif()
