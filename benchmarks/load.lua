-- Sends one request over and over, each time with a new serial number, and compares every reply
-- with one that the harness has already checked.
--
-- A slow server finishes its connections in bursts, so counting replies in a fixed time would
-- undercount it. The clock is read once per full turn of the connections instead.
local ffi = require("ffi")
ffi.cdef [[
  typedef struct { long seconds, nanoseconds; } moment;
  int clock_gettime(int clock, moment *now);
  int getpid(void);
  int kill(int pid, int signal);
]]
local MONOTONIC, SIGINT, DIGITS = 1, 2, 10
local moment = ffi.new("moment")

local function now()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.seconds) + tonumber(moment.nanoseconds) / 1e9
end

local function contents(path)
  local file = assert(io.open(path, "rb"))
  local text = file:read("*a")
  file:close()
  return text
end

local template, placeholder, serial, before, after, connections, seconds, started
local replies = 0

function init(args)
  template, placeholder, serial = contents(args[1]), args[3], tonumber(args[4])
  connections, seconds = tonumber(args[5]), tonumber(args[6])
  local reply = contents(args[2])
  local at = reply:find(placeholder, 1, true)
  before, after = reply:sub(1, at - 1), reply:sub(at + DIGITS)
  wrong, timed, elapsed = "", 0, 0
end

function request()
  serial = serial + 1
  return (template:gsub(placeholder, string.format("%.0f", serial)))
end

function response(status, _, body)
  body = body or ""
  if status ~= 200 or body:sub(1, #before) ~= before or body:sub(#before + DIGITS + 1) ~= after then
    wrong = status .. " " .. body:sub(1, 300):gsub("%s", " ")
  end
  replies = replies + 1
  if replies % connections ~= 0 or finished then return end
  if not started then
    started = now()
    return
  end
  timed, elapsed = replies - connections, now() - started
  if elapsed >= seconds then
    finished = true
    ffi.C.kill(ffi.C.getpid(), SIGINT)
  end
end

local worker

function setup(thread)
  worker = thread
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("RESULT %d %f %d %d %s",
    worker:get("timed"), worker:get("elapsed"), latency:percentile(99), failed, worker:get("wrong")))
end
