{
  global: TandemGetCheckApi;
    __gcov_master;  /* exists only in a coverage build */
  local: *;
};
