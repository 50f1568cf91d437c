# The published validation and test lists are the same file, and there is no list for train.
title: ImageNet-1k
credit: Russakovsky and others, 2015
classes: 1000
sizes: {train: 1281167, test: 50000}
images:
  layout: imagenet
  get: ILSVRC2012_img_train.tar and ILSVRC2012_img_val.tar, in one folder, from https://image-net.org
  archives: 'ILSVRC2012_img_(train|val)\.tar|n\d{8}\.tar'
  mark: '(n\d{8}|val|ILSVRC2012_img_val|)/(n\d{8}|ILSVRC2012_val)_\d+\.JPEG'
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/ImageNet_concepts_gpt-4o_final.json
    sha256: 7bedec39bbbd2068529e6ae019974321aa29dbb645f9dcbc9e91d2d54ad6c855
  class_list:
    path: data/classes_name/ImageNet_classes.txt
    sha256: eb66c58338cea0d484c3ccc7ab11f89e6943716003d38e53689a12398f5520e8
  splits:
    test:
      path: dataset/ImageNet/splits/class2images_test.p
      sha256: ab621c735823f9be2b3e379202891553e46493250ef72202efdcfbe743a10b8f
