{
  global: TandemGetApi;
  local: *;
};
