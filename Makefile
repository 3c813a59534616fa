# A thin front for meson. Each of demo, check and bench does all of its own set-up.

PREFIX ?= /usr/local
MESON_TEST = meson test --print-errorlogs

.PHONY: all setup lab demo lint quick unit service fleet threads fuzz check check-full \
	check-downloads check-builds check-tests check-emulator check-meanwhile \
	bench install deb clean
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif

all: build/build.ninja
	ninja -C build

build/build.ninja:
	meson setup build --prefix=$(PREFIX)

# It compiles in half the time of -O2. The two passes keep the warnings that need them.
build/sanitized/build.ninja: | build/build.ninja
	meson setup build/sanitized -Db_sanitize=address,undefined -Db_lundef=false -Dwerror=true \
		-Dtests=enabled -Dhtml=enabled -Doptimization=1 -Dc_args='-ftree-vrp -fstrict-aliasing'

build/threads/build.ninja: | build/build.ninja
	meson setup build/threads -Db_sanitize=thread -Db_lundef=false -Dtests=enabled -Dhtml=disabled

build/fuzz/build.ninja: | build/build.ninja
	CC=clang meson setup build/fuzz -Db_sanitize=address,undefined -Db_lundef=false -Dfuzzer=true \
		-Dtests=enabled -Dhtml=disabled -Dman=disabled -Dc_args=-fsanitize=fuzzer-no-link

# A build that was configured earlier has not found what is installed now.
setup:
	@tests/lab/setup
	@test -e build/build.ninja && meson setup --reconfigure build >/dev/null 2>&1 || true

lab: setup all
	@tests/lab/run --prepare

demo: lab
	@tests/lab/demo

lint: setup build/build.ninja
	tests/lint

quick: setup build/sanitized/build.ninja
	tests/lint
	$(MESON_TEST) -C build/sanitized --suite unit --suite cli --suite service

unit: setup build/sanitized/build.ninja
	$(MESON_TEST) -C build/sanitized --suite unit --suite cli

service: setup build/sanitized/build.ninja
	$(MESON_TEST) -C build/sanitized --suite service

fleet: setup build/sanitized/build.ninja
	$(MESON_TEST) -C build/sanitized --suite fleet

threads: setup build/threads/build.ninja
	G_SLICE=always-malloc $(MESON_TEST) -C build/threads --suite service --suite fleet

fuzz: setup build/fuzz/build.ninja
	ninja -C build/fuzz fuzz-targets
	tests/fuzz/fuzz build/fuzz $(FUZZ_SECONDS)

check: LAB_SUITE = lab
check-full: LAB_SUITE = full
check-full: threads
check check-full: setup build/build.ninja build/sanitized/build.ninja build/fuzz/build.ninja
	@rm -f build/meson-logs/*.xml build/sanitized/meson-logs/*.xml
	@$(MAKE) --no-print-directory -j3 SIDE_BY_SIDE=1 LAB_SUITE=$(LAB_SUITE) \
		check-tests check-meanwhile
	tests/fuzz/fuzz build/fuzz $(FUZZ_SECONDS)
	@tests/tally build/sanitized build

check-downloads:
	@VT_BUILD=build tests/lab/run --fetch

check-builds: all
	ninja -C build/sanitized

check-tests: check-downloads check-builds
	$(MESON_TEST) -C build/sanitized
	@qemu-patches/build >/dev/null
	$(MESON_TEST) -C build --suite $(LAB_SUITE) --verbose

# Downloads and tests leave a core idle for much of their time. What has no time limit takes that,
# and gives way to them at once. The emulator comes first, since the lab's tests wait for it.
check-emulator:
	tests/idly qemu-patches/build >/dev/null

check-meanwhile: check-emulator check-builds
	tests/idly tests/lint
	tests/idly ninja -C build/fuzz --quiet fuzz-targets

bench: lab
	@tests/bench/all $(BENCH)

install: all
	meson configure build --prefix=$(PREFIX)
	meson install -C build

deb:
	@debian/build build

clean:
	rm -rf build
