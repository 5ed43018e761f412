{
  global: TandemPlugin;
  local: *;
};
