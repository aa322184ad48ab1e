import warp

warp.init()
