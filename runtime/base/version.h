#pragma once

#define RUNTIER_VERSION "0.1.0"
